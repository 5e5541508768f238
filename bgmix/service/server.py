"""The lifetime of the service: one listening socket, one thread for HTTP, and one for each camera."""

import dataclasses
import socket
import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack

import uvicorn

from bgmix.errors import DeviceError
from bgmix.service.access import AccessMiddleware
from bgmix.service.app import create_app
from bgmix.service.camera import Camera
from bgmix.settings.server import ServerSettings, parse_ip_address

_POLL_SECONDS = 0.1
_SHUTDOWN_TIMEOUT_SECONDS = 1.0


class Service:
    """The constructor binds the port, so that a second instance fails before it touches any camera."""

    def __init__(self, settings: ServerSettings, cameras: Sequence[Camera]) -> None:
        self._cameras = cameras
        self._is_stop_requested = False
        self._socket = _bind_socket(settings.host, settings.port)
        settings = dataclasses.replace(settings, port=self._socket.getsockname()[1])
        self.url = f"http://{_format_host(settings.host)}:{settings.port}/"
        app = AccessMiddleware(create_app(cameras), settings)
        # An access log would hold any token that is given in a URL.
        config = uvicorn.Config(app, ws="none", lifespan="off", log_config=None, log_level="error", access_log=False)
        self._server = uvicorn.Server(config)

    def stop(self) -> None:
        """Make `run` finish every output and return. Safe in a signal handler or another thread."""
        self._is_stop_requested = True

    def run(self) -> bool:
        """Serve until `stop`, and return True; or until every camera has failed permanently, and return False."""
        thread = threading.Thread(target=self._server.run, args=([self._socket],), name="bgmix-http", daemon=True)
        thread.start()
        with ExitStack() as stack:
            stack.callback(thread.join, _SHUTDOWN_TIMEOUT_SECONDS)  # a stalled download is abandoned
            for camera in self._cameras:
                camera.start()
                stack.callback(camera.join)
            try:
                while not self._is_stop_requested:
                    if all(camera.has_failed_permanently for camera in self._cameras):
                        return False
                    time.sleep(_POLL_SECONDS)
            finally:
                self._server.should_exit = True
                for camera in self._cameras:
                    camera.stop()
        return True


def _bind_socket(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, TypeError) as error:  # TypeError: a name that cannot be encoded
        reason = str(getattr(error, "strerror", None) or error).partition(" (while")[0]
        raise DeviceError(f"cannot listen on {host}, port {port}: {reason}; change --host or --port") from None


def _format_host(host: str) -> str:
    """Return the host part of a URL at which a server that listens on `host` can be reached."""
    address = parse_ip_address(host)
    if address and address.is_unspecified:
        return socket.gethostname()
    return f"[{host}]" if ":" in host else host
