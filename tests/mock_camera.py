"""An MJPEG camera on loopback that a test controls."""

import base64
import contextlib
import queue
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import cv2

PASSWORD = "s3/cr#t@pw"
PASSWORD_FRAGMENTS = ("cr#t", "cr%23t")
"""For leak checks: FFmpeg receives the password percent-encoded, so its errors would quote it in that form."""
HANG_UP = object()

_FRAME_INTERVAL_SECONDS = 0.04
_MAX_CATCH_UP_SECONDS = 0.5


def contains_password(text):
    return any(fragment in str(text) for fragment in PASSWORD_FRAGMENTS)


def format_multipart_frame(image):
    jpeg = cv2.imencode(".jpg", image)[1].tobytes()
    return b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%s\r\n" % (len(jpeg), jpeg)


class MockCamera:
    """Sends the frames passed to `play` at 25 frames per second, and stalls when they run out.

    Each status in `error_statuses` answers one authorized request.
    """

    def __init__(self):
        self.script = queue.Queue()
        self.connections = 0
        self.password = PASSWORD
        self.error_statuses = []
        self._closed = threading.Event()
        camera = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                camera._respond(self)

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://cam:{PASSWORD}@127.0.0.1:{self._server.server_port}/video"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def play(self, frames):
        for frame in frames:
            self.script.put(frame if frame is HANG_UP else format_multipart_frame(frame))

    def _respond(self, request):
        credentials = base64.b64encode(f"cam:{self.password}".encode()).decode()
        if request.headers["Authorization"] != f"Basic {credentials}":
            request.send_response(401)
            request.send_header("WWW-Authenticate", 'Basic realm="camera"')
            request.end_headers()
        elif self.error_statuses:
            request.send_error(self.error_statuses.pop(0))
        else:
            request.send_response(200)
            request.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
            request.end_headers()
            self.connections += 1
            with contextlib.suppress(OSError):
                self._send_frames(request.wfile, self.connections)

    def _send_frames(self, output, connection_number):
        deadline = None
        while not self._closed.is_set() and connection_number == self.connections:
            try:
                data = self.script.get(timeout=0.02)
            except queue.Empty:
                deadline = None
                continue
            if data is HANG_UP:
                return
            output.write(data)
            current_time = time.monotonic()
            deadline = max(deadline or current_time, current_time - _MAX_CATCH_UP_SECONDS) + _FRAME_INTERVAL_SECONDS
            time.sleep(max(0, deadline - current_time))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._closed.set()
        self._server.shutdown()
        self._server.server_close()
