"""docs/serve.md as a user follows it: its TOML, its unit's command and its hooks, against real servers on loopback."""

import configparser
import contextlib
import json
import os
import re
import socket
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

from camera_server import PASSWORD, find_free_port
from harness import read_video, start_bgmix_process, wait_until
from service_harness import SHORT_EVENTS, Client, run_service

GUIDE = (Path(__file__).parents[2] / "docs" / "serve.md").read_text("utf-8")


def get_code_block(text):
    return next(block for block in re.findall(r"```\w+\n(.*?)```", GUIDE, re.DOTALL) if text in block)


@contextlib.contextmanager
def start_process(log_path, *arguments):
    with log_path.open("wb") as log, subprocess.Popen(arguments, stdout=log, stderr=log) as process:
        try:
            yield
        finally:
            process.kill()


@contextlib.contextmanager
def subscribe_to_broker(program):
    """Start Mosquitto. Yield its port, and a function that lists the messages of a topic."""
    port, broker_log, messages_log = str(find_free_port()), Path("broker.log"), Path("messages.log")
    Path("broker.conf").write_text(f"listener {port} 127.0.0.1\nallow_anonymous true\nlog_type all\n")

    def list_messages(topic):
        return [json.loads(text) for text in re.findall(rf"^{topic} (.*)\n", messages_log.read_text(), re.MULTILINE)]

    with start_process(broker_log, program("mosquitto"), "-c", "broker.conf"):
        wait_until(lambda: "running" in broker_log.read_text())
        with start_process(messages_log, program("mosquitto_sub"), "-h", "127.0.0.1", "-p", port, "-t", "#", "-v"):
            wait_until(lambda: "SUBACK" in broker_log.read_text())
            yield port, list_messages


@contextlib.contextmanager
def receive_webhooks():
    """Yield a URL, and the list of (Content-Type, JSON) that is posted to it."""
    posts = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            posts.append((self.headers["Content-Type"], json.loads(body)))
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", posts
        server.shutdown()


def test_the_guide_from_two_urls_to_notifications(camera_server, walker_video, program, monkeypatch):
    monkeypatch.setenv("PATH", os.environ["PATH"] + ":/usr/sbin")  # where Debian puts mosquitto
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    program("curl")
    unit = configparser.ConfigParser()
    unit.read_string(get_code_block("[Service]"))
    arguments = unit["Service"]["ExecStart"].replace("/etc/bgmix/", "").split()[1:]
    urls = iter([camera_server.publish("door", walker_video), camera_server.get_url("yard")])
    cameras = SHORT_EVENTS + re.sub(r"rtsp://[^']+", lambda _: next(urls), get_code_block("[cameras.door]"))

    with subscribe_to_broker(program) as (port, list_messages), receive_webhooks() as (webhook_url, posts):
        mqtt_hooks = get_code_block("mosquitto_pub").replace("broker.example -p 1883", f"127.0.0.1 -p {port}")
        webhook = get_code_block("curl -").replace("https://hooks.example", webhook_url)
        Path("cameras.toml").write_text(mqtt_hooks + cameras + webhook)  # the webhook is in the yard's table
        client = Client(f"http://127.0.0.1:{find_free_port()}/")
        with start_bgmix_process(*arguments, "--port", client.port, text=True) as process:
            wait_until(lambda: list_messages("bgmix/status"))
            camera_server.publish("yard", walker_video)
            wait_until(lambda: len(posts) >= 2 and len(list_messages("bgmix/events")) >= 2)
            health = client.request("/health")
            wait_until(lambda: client.list_events(camera="door")[0]["duration"] is None)
            process.terminate()
            out, err = process.communicate(timeout=60)
        door_rows = list(map(json.loads, Path("events-door.jsonl").read_text().splitlines()))
        wait_until(lambda: len(list_messages("bgmix/events")) == 2 * len(door_rows), 30)
        statuses, door_messages = list_messages("bgmix/status"), list_messages("bgmix/events")

    assert (process.returncode, out) == (0, "") and client.url in err
    assert "Traceback" not in err and PASSWORD not in f"{err}{statuses}{door_messages}{posts}"
    assert [(status["camera"], status["type"]) for status in statuses] == [("yard", "offline"), ("yard", "online")]
    assert [(message["camera"], message["type"]) for message in door_messages[:2]] == [
        ("door", "start"),
        ("door", "end"),
    ]
    assert [(header, post["camera"]) for header, post in posts[:2]] == [("application/json", "yard")] * 2
    assert all(read_video(row["clip"])[0] for row in door_rows)  # including the event that SIGTERM interrupted
    assert Path("model-door.npz").exists() and Path("model-yard.npz").exists()
    assert health.status == 200
    assert (
        json.loads(health.body)["cameras"]["door"].keys() == json.loads(get_code_block("fps"))["cameras"]["door"].keys()
    )


def test_an_event_that_a_kill_interrupted_is_listed_after_the_restart(camera_server, walker_video):
    toml = f"clips = 'clips'\nevent_gap = 60\n[cameras.door]\nsource = '{camera_server.publish('door', walker_video)}'"
    Path("cameras.toml").write_text(toml)
    with start_bgmix_process("serve", "cameras.toml", "--port", 0, text=True) as process:
        client = Client(re.search(r"http\S+", process.stderr.readline()).group())
        wait_until(client.list_events)
        (interrupted,) = client.list_events()
    assert (interrupted["duration"], interrupted["clip"]) == (None, None)
    with run_service(toml) as client:
        wait_until(lambda: any(event["duration"] for event in client.list_events()))
        recovered = client.list_events()[-1]
        assert (recovered["timestamp"], recovered["thumbnail"]) == (interrupted["timestamp"], interrupted["thumbnail"])


def test_sigterm_does_not_wait_for_a_camera_that_never_answers():
    with socket.create_server(("127.0.0.1", 0)) as silent_camera:
        silent_camera.settimeout(60)
        url = f"rtsp://cam:{PASSWORD}@127.0.0.1:{silent_camera.getsockname()[1]}/live"
        with start_bgmix_process("serve", url, "--port", 0, text=True) as process, silent_camera.accept()[0]:
            client = Client(re.search(r"http\S+", process.stderr.readline()).group())
            assert client.get_status("camera")["state"] == "connecting"
            process.terminate()
            assert process.communicate(timeout=60) == ("", "")  # waiting would have ended in a warning
    assert process.returncode == 0
