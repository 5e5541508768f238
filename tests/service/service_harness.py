"""`bgmix serve` in threads of the test's process, and an HTTP client for it."""

import contextlib
import http.client
import json
import threading
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlencode, urlsplit

from harness import wait_until

from bgmix.service.camera import Camera
from bgmix.service.config import read_service_config
from bgmix.service.server import Service

SHORT_EVENTS = "event_gap = 0.4\npad_before = 0.4\npad_after = 0.2\n"


class Reply(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes


class Client:
    def __init__(self, url):
        self.url = url
        self.port = urlsplit(url).port
        self.warnings = []
        self.printed_events = []

    def request(self, path, method="GET", headers=None, **query):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            connection.request(method, f"{path}?{urlencode(query)}", headers=headers or {})
            response = connection.getresponse()
            return Reply(response.status, response.headers, response.read())

    def get_status(self, camera):
        return json.loads(self.request("/health").body)["cameras"][camera]

    def wait_for_state(self, camera, state):
        wait_until(lambda: self.get_status(camera)["state"] == state, 60)

    def list_events(self, **query):
        return json.loads(self.request("/events", **query).body)["events"]

    def wait_for_clip(self, camera):
        """Return the newest event of `camera` that has a clip."""
        wait_until(lambda: any(event["clip"] for event in self.list_events(camera=camera)), 60)
        return next(event for event in self.list_events(camera=camera) if event["clip"])


def format_cameras(**sources):
    return "".join(f"[cameras.{json.dumps(name)}]\nsource = '{source}'\n" for name, source in sources.items())


@contextlib.contextmanager
def run_service(toml, **options):
    """Serve `toml` from threads of this process, and yield a `Client`."""
    Path("cameras.toml").write_text(toml)
    settings, configs = read_service_config("cameras.toml", {"port": 0} | options)
    warnings, printed_events = [], []
    service = Service(settings, [Camera(config, warnings.append, printed_events.append) for config in configs])
    client = Client(service.url)
    client.warnings, client.printed_events = warnings, printed_events
    thread = threading.Thread(target=service.run, daemon=True)
    thread.start()
    try:
        yield client
    finally:
        service.stop()
        thread.join(60)
    assert not thread.is_alive()


def format_log_row(number, clip=None, minute=None, **fields):
    """Return a line of a JSON event log. `clip` is a path without its suffix."""
    minute = number if minute is None else minute
    record = {"event": number, "start": 1.0, "duration": 2.0}
    record["start_clock"] = f"2027-01-05T{minute // 60:02}:{minute % 60:02}:00.000+00:00"
    record |= {"clip": clip and f"{clip}.mp4", "thumbnail": clip and f"{clip}.jpg"}
    return json.dumps(record | fields) + "\n"
