"""Real servers on loopback: HTTP or HTTPS with a test's own handler, and MediaMTX."""

import contextlib
import socket
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from harness import wait_until


@contextlib.contextmanager
def serve_http(respond, certificate=None):
    """Yield the base URL of a server that calls `respond(request)` for each GET."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def handle(self):
            with contextlib.suppress(OSError):
                self.handle_one_request()

        def do_GET(self):
            respond(self)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate, certificate.with_suffix(".key"))
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"{'https' if certificate else 'http'}://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def send_headers(request, status=200, **headers):
    request.send_response(status)
    for name, value in (headers | {"connection": "close"}).items():
        request.send_header(name.replace("_", "-"), str(value))
    request.end_headers()


def send_file(request, data):
    send_headers(request, content_length=len(data))
    request.wfile.write(data)


def create_certificate(openssl, path, subject_name):
    """Write a self-signed certificate to `path`, and its key beside it."""
    arguments = ["req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-days", "2"]
    arguments += ["-subj", "/CN=test", "-addext", f"subjectAltName={subject_name}"]
    subprocess.run(
        [openssl, *arguments, "-out", path, "-keyout", path.with_suffix(".key")], check=True, capture_output=True
    )
    return path


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class MediaServer:
    """MediaMTX with RTSP on `port` and the path /door. `settings` is YAML that enables other protocols."""

    def __init__(self, directory, program, **settings):
        self.port = find_free_port()
        self.url = f"rtsp://cam:open$esame@127.0.0.1:{self.port}/door"
        self._directory = directory
        self._program = program
        self._processes = []
        self._log_path = directory / "server.log"
        defaults = {
            "rtspAddress": f"127.0.0.1:{self.port}",
            "rtspTransports": "[tcp]",
            "authInternalUsers": "[{user: cam, pass: open$esame, permissions: [{action: publish}, {action: read}]}]",
            "paths": "{all_others: }",
        }
        defaults |= dict.fromkeys(("rtmp", "hls", "webrtc", "srt"), "false")
        lines = [f"{name}: {value}\n" for name, value in (defaults | settings).items()]
        (directory / "server.yml").write_text("".join(lines))

    def __enter__(self):
        self._start(self._program("mediamtx"), "server.yml")
        try:
            wait_until(lambda: self._count_log_lines("[RTSP] listener opened"))
        except BaseException:
            self.__exit__()
            raise
        return self

    def publish(self, path, transport="tcp"):
        """Loop a video file in real time, and return the publishing process."""
        previous_count = self._count_log_lines("is publishing")
        input_arguments = ["-v", "error", "-re", "-stream_loop", "-1", "-i", path]
        output_arguments = ["-c", "copy", "-f", "rtsp", "-rtsp_transport", transport, self.url]
        process = self._start(self._program("ffmpeg"), *input_arguments, *output_arguments)
        wait_until(lambda: self._count_log_lines("is publishing") > previous_count)
        return process

    def _count_log_lines(self, text):
        return self._log_path.read_text().count(text)

    def _start(self, *command):
        with self._log_path.open("ab") as log:
            process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, cwd=self._directory)
        self._processes.append(process)
        return process

    def __exit__(self, *_):
        for process in self._processes:
            process.kill()
            process.wait()
