"""Access control, and which events and files are served."""

import json
import socket
from pathlib import Path

import pytest
from harness import read_files, wait_until
from service_harness import format_cameras, format_log_row, run_service

from bgmix.service import history
from bgmix.service.access import AccessMiddleware
from bgmix.settings.server import ServerSettings

PATHS = ("/", "/page.js", "/health", "/image", "/shapes", "/events", "/media")


@pytest.fixture
def offline_cameras(camera_server):
    """The tables of two cameras that have no publisher."""
    return format_cameras(door=camera_server.get_url("door"), yard=camera_server.get_url("yard"))


def test_requests_need_a_known_host_and_cannot_write(offline_cameras):
    with run_service(offline_cameras, allow_host=["Proxy.Example"]) as client:
        assert client.url.startswith("http://127.0.0.1:")
        for host in ("localhost", f"LOCALHOST:{client.port}", "[::1]:80", "[::1]", "proxy.example"):
            assert client.request("/", headers={"Host": host}).status == 200
        for host in ("other.example", "localhost.other.example", "127.0.0.1.other.example:80", "192.0.2.1", ""):
            assert {client.request(path, headers={"Host": host}).status for path in PATHS} == {400}
        for method in ("POST", "PUT", "DELETE"):
            assert {client.request(path, method).status for path in PATHS} == {405}
        assert client.request("/image", camera="door").status == 404
        assert client.request("/events", camera="nowhere").status == 404
        assert client.request("/events", page="-1").status == 400
    assert list(read_files()) == ["cameras.toml"]


def test_a_public_server_accepts_addresses_and_its_own_name():
    access = AccessMiddleware(None, ServerSettings(host="0.0.0.0", token="secret"))
    assert all(map(access.is_allowed_host, ["192.0.2.1:8080", "[2001:db8::1]:8080", socket.gethostname()]))
    assert not access.is_allowed_host("other.example:8080")


def test_a_token_guards_every_route(offline_cameras):
    with run_service(offline_cameras, token="se&cret") as client:
        wrong_headers = {"Authorization": "Bearer sécret", "Cookie": f"bgmix-{client.port}=secret"}
        assert {client.request(path).status for path in PATHS} == {401}
        assert {client.request(path, headers=wrong_headers, token="sécret").status for path in PATHS} == {401}
        assert client.request("/events", headers={"Authorization": "Bearer se&cret"}).status == 200
        assert client.request("/events", token="se&cret").status == 200

        reply = client.request("/", token="se&cret")
        cookie = reply.headers["Set-Cookie"]
        assert (reply.status, reply.headers["Location"]) == (303, "./")
        assert "HttpOnly" in cookie and "se&cret" not in cookie
        assert client.request("/events", headers={"Cookie": cookie.partition(";")[0]}).status == 200


def test_only_the_clips_of_a_cameras_own_events_are_served(offline_cameras):
    Path("clips").mkdir()
    for name in ("clips/own.mp4", "clips/own.jpg", "clips/holiday.mp4", "clips/notes.txt", "outside.mp4"):
        Path(name).write_text(name)
    Path("clips/link.mp4").symlink_to("../outside.mp4")
    rows = [
        format_log_row(1, "/where/it/was/before/own"),
        format_log_row(2, "clips/deleted"),
        format_log_row(3, "clips/../outside", thumbnail="clips/notes.txt"),
        format_log_row(4, "clips/link"),
    ]
    Path("e-door.jsonl").write_text("".join(rows))
    with run_service(f"clips = 'clips'\nevents = 'e.jsonl'\n{offline_cameras}") as client:
        wait_until(client.list_events)
        files = [(event["clip"], event["thumbnail"]) for event in client.list_events()]
        assert files == [(None, None)] * 3 + [("own.mp4", "own.jpg")]
        reply = client.request("/media", headers={"Range": "bytes=6-8"}, camera="door", file="own.mp4")
        assert (reply.status, reply.headers["Content-Type"], reply.body) == (206, "video/mp4", b"own")
        assert client.request("/media", camera="yard", file="own.mp4").status == 404
        for name in ("holiday.mp4", "notes.txt", "deleted.mp4", "link.mp4", "../outside.mp4", "outside.mp4", "", "\0"):
            assert client.request("/media", camera="door", file=name).status == 404
        for path in ("/cameras.toml", "/clips/own.mp4", "/../app.py"):
            assert client.request(path).status == 404


def test_the_events_of_all_cameras_are_merged_newest_first(offline_cameras):
    Path("e-door.jsonl").write_text("".join(format_log_row(number) for number in range(1, 30, 2)))
    Path("e-yard.jsonl").write_text("".join(format_log_row(number) for number in range(2, 31, 2)))
    with run_service(f"events = 'e.jsonl'\n{offline_cameras}") as client:
        wait_until(lambda: len(client.list_events(page=1)) == 6)
        pages = [json.loads(client.request("/events", page=index).body) for index in (0, 1)]
        assert [event["event"] for page in pages for event in page["events"]] == list(range(30, 0, -1))
        assert [page["has_older"] for page in pages] == [True, False]
        assert [event["event"] for event in client.list_events(camera="door")] == list(range(29, 0, -2))


def load_entries(name, text):
    Path(name).write_text(text)
    events = history.EventHistory("clips")
    events.load(Path(name))
    events.load(Path(name))
    return events.entries


def test_a_damaged_log_gives_its_valid_rows_and_history_is_bounded(monkeypatch):
    damage = ["[1]\n", "7\n", "\0\0\n", format_log_row(9, duration=float("nan")), format_log_row(9, kind=[1])]
    text = "".join([*map(format_log_row, (1, 2)), *damage, format_log_row(3), '{"event": 4, "sta'])
    assert [entry.number for entry in load_entries("e.jsonl", text)] == [1, 2, 3]
    monkeypatch.setattr(history, "MAX_EVENT_COUNT", 2)
    assert [entry.number for entry in load_entries("e.jsonl", text)] == [2, 3]


@pytest.mark.parametrize(("prefix", "delimiter", "decimal"), [("", ",", "."), ("\ufeff", ";", ",")])
def test_a_csv_log_of_the_first_release_is_read(prefix, delimiter, decimal):
    header = "event start end duration peak_time peak_size x y width height start_clock end_clock clip thumbnail"
    row = "7 1.5 4.0 2.5 2.0 0.1 0 0 9 9".replace(".", decimal) + " 1970-01-01T02:00:00.000+01:00  c/a.mp4 c/a.jpg"
    entries = load_entries("e.csv", f"{prefix}{header}\r\n{row}\r\n".replace(" ", delimiter))
    assert entries == [(3600, 7, 1.5, 2.5, "motion", "a.mp4", "a.jpg")]
