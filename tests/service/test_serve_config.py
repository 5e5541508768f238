"""The file of cameras, and the command's refusals."""

import socket
from pathlib import Path

import pytest
from harness import read_files, run_bgmix
from service_harness import format_cameras

from bgmix.service.config import read_service_config

# These files do not exist, so a configuration that is wrongly accepted ends at once, with another message.
DOOR = format_cameras(door="door.mp4")
YARD = format_cameras(yard="yard.mp4")


def read_settings(toml, **options):
    Path("cameras.toml").write_text(toml)
    return {config.name: config.settings for config in read_service_config("cameras.toml", options)[1]}


def test_options_override_a_table_and_a_table_overrides_the_top_level():
    cameras = read_settings(f"scale = 0.5\nhold = 100\n{DOOR}scale = 0.25\nhold = 200\n{YARD}", hold=300)
    assert [camera.source.scale for camera in cameras.values()] == [0.25, 0.5]
    assert [camera.model.hold for camera in cameras.values()] == [300, 300]
    assert [camera.model.threads for camera in cameras.values()] == [1, 1]


def test_inherited_files_are_named_after_each_camera():
    toml = f"events = 'log/e.csv'\nclips = 'clips'\n{DOOR}events = 'own.csv'\n" + format_cameras(**{"../up": "up.mp4"})
    door, other = (camera.outputs for camera in read_settings(toml, model="m.npz").values())
    assert (door.events, door.model, door.clips) == ("own.csv", "m-door.npz", "clips")
    assert (other.events, other.model, other.clips) == ("log/e-..%2Fup.csv", "m-..%2Fup.npz", "clips")
    assert read_settings(f"events = 'e.csv'\n{DOOR}")["door"].outputs.events == "e.csv"


def test_a_file_from_windows_with_a_source_beside_it():
    Path("site").mkdir()
    Path("site/door.mp4").touch()
    text = f"port = 9000\n{DOOR}min-event-size = 0.01\n[cameras.door.line]\ngate = '0,5 9,5'\n"
    Path("site/Cameras.TOML").write_text(text, "utf-8-sig", newline="\r\n")
    server, (door,) = read_service_config("site/Cameras.TOML", {})
    assert (server.host, server.port, door.source) == ("127.0.0.1", 9000, "site/door.mp4")
    assert (door.settings.events.min_event_size, str(door.settings.events.line[0])) == (0.01, "gate=0,5 9,5")


@pytest.mark.parametrize(
    ("toml", "expected"),
    [
        ("", "expected a table such as [cameras.door]"),
        ("[camera.door]\nsource = 'door.mp4'", "expected a table such as [cameras.door]"),
        ("[[cameras]]\nsource = 'door.mp4'", "expected a table such as [cameras.door]"),
        ("[cameras]\ndoor = 'rtsp://cam:hunter2@camera.invalid'", "expected a table such as [cameras.door]"),
        ("[cameras.door]\nsource = rtsp://cam:hunter2@camera.invalid", "not valid TOML"),
        ("[cameras.door]\nscale = 0.5", "camera door: source must be"),
        ("[cameras.door]\nsorce = 'rtsp://cam:hunter2@camera.invalid'", "did you mean source?"),
        (DOOR + "ignore = 'rtsp://cam:hunter2@camera.invalid'", "camera door: ignore must be"),
        (DOOR + "scale = 7", "camera door: scale must be at most 1"),
        (DOOR + "port = 80", "move it above the first table"),
        (DOOR + "show = true", "show is not available"),
        (DOOR + "events = 'e.txt'", "end the name in .csv"),
        (DOOR + "on_status = 'no-such-program'", "no-such-program"),
        (f"{DOOR}model = 'm.npz'\n{YARD}model = './m.npz'", "door and yard both write m.npz"),
        (f"clips = 'clips'\n{DOOR}max_age = 1\n{YARD}", "share the directory clips but differ in max_age"),
        (format_cameras(**{"a\nb": "door.mp4"}), "printable"),
        (format_cameras(**{f"c{index}": "door.mp4" for index in range(257)}), "the limit is 256"),
        ("host = 'localhost:80'\n" + DOOR, "without a port"),
        ("token = 'hunter2 with spaces'\n" + DOOR, "token must be"),
    ],
    ids=range(19),
)
def test_an_invalid_file_is_refused_in_one_line(toml, expected):
    Path("cameras.toml").write_text(toml)
    outcome = run_bgmix("serve", "cameras.toml", "--port", 0)
    assert outcome.is_one_line(2, expected), outcome
    assert "hunter2" not in outcome.err
    assert list(read_files()) == ["cameras.toml"]


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "192.0.2.1", "server.invalid"])
def test_an_address_other_than_loopback_requires_a_token(host, monkeypatch):
    with pytest.raises(ValueError, match="a token is required"):
        read_service_config("door.mp4", {"host": host})
    monkeypatch.setenv("BGMIX_TOKEN", "secret")
    assert read_service_config("door.mp4", {"host": host})[0].token == "secret"


def test_a_port_in_use_is_one_line():
    with socket.create_server(("127.0.0.1", 0)) as occupant:
        outcome = run_bgmix("serve", "door.mp4", "--port", occupant.getsockname()[1])
    assert outcome.is_one_line(1, "already in use", "--port"), outcome


def test_the_command_fails_if_no_camera_can_ever_start():
    outcome = run_bgmix("serve", "missing.mp4", "--port", 0)
    assert outcome.status == 1 and "cannot open missing.mp4" in outcome.err
