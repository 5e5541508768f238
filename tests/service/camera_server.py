"""Cameras on a real RTSP server, MediaMTX, which listens on one loopback port."""

import socket
import subprocess
import time

PASSWORD = "opensesame"
_CONFIG = """
rtspAddress: 127.0.0.1:{port}
rtspTransports: [tcp]
writeQueueSize: 2048
rtmp: false
hls: false
webrtc: false
srt: false
authInternalUsers:
  - {{user: cam, pass: {password}, permissions: [{{action: publish}}, {{action: read}}]}}
paths:
  all_others:
"""


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class CameraServer:
    def __init__(self, directory, mediamtx="mediamtx", ffmpeg="ffmpeg"):
        self._port = find_free_port()
        self._ffmpeg = ffmpeg
        self._log_path = directory / "mediamtx.log"
        self._publishers = {}
        config_path = directory / "mediamtx.yml"
        config_path.write_text(_CONFIG.format(port=self._port, password=PASSWORD))
        self._server = self._start_process(mediamtx, config_path)
        self._wait_for_log("listener opened", 1)

    def get_url(self, path, password=PASSWORD):
        return f"rtsp://cam:{password}@127.0.0.1:{self._port}/{path}"

    def publish(self, path, video_path):
        """Loop `video_path` in real time, and return the camera's URL."""
        message = f"is publishing to path '{path}'"
        previous_count = self.count_log_lines(message)
        options = ["-c", "copy", "-f", "rtsp", "-rtsp_transport", "tcp", self.get_url(path)]
        self._publishers[path] = self._start_process(
            self._ffmpeg, "-v", "error", "-re", "-stream_loop", "-1", "-i", video_path, *options
        )
        self._wait_for_log(message, previous_count + 1)
        return self.get_url(path)

    def unpublish(self, path):
        process = self._publishers.pop(path)
        process.kill()
        process.wait()

    def count_log_lines(self, text):
        return self._log_path.read_text().count(text)

    def _start_process(self, *arguments):
        with self._log_path.open("ab") as log:
            return subprocess.Popen(arguments, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    def _wait_for_log(self, text, count):
        deadline = time.monotonic() + 60
        while self.count_log_lines(text) < count:
            assert time.monotonic() < deadline, self._log_path.read_text()
            time.sleep(0.02)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for path in list(self._publishers):
            self.unpublish(path)
        self._server.kill()
        self._server.wait()
