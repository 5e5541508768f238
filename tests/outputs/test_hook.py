import json
import os
import shlex
import signal
import sys
from pathlib import Path

import pytest
from harness import wait_until, write_video
from scenes import generate_walker_frames

from bgmix.errors import BgmixWarning, redirect_warnings
from bgmix.job import Job
from bgmix.outputs import hook
from bgmix.settings.run import RunSettings


@pytest.fixture
def video(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return write_video("$(touch x); y.mp4", generate_walker_frames(200, start=30))


def create_python_command(code, *arguments):
    return shlex.join([sys.executable, "-S", "-c", code, *arguments])


def test_hook_receives_start_and_end_and_the_clip_is_complete(video):
    code = (
        "import json, sys; event = json.load(sys.stdin); event['arguments'] = sys.argv[1:]; "
        "event['size'] = event['end'] and len(open(event['clip'], 'rb').read()); "
        "print(json.dumps(event), file=open(event['type'], 'w'))"
    )
    summary = Job(
        video,
        RunSettings.from_mapping(
            {"on_event": create_python_command(code) + " $HOME '; a b'", "clips": "c", "event_gap": 0.5}
        ),
    ).run()
    wait_until(lambda: all(Path(name).exists() and Path(name).stat().st_size for name in ("start", "end")))
    start, end = (json.loads(Path(name).read_text()) for name in ("start", "end"))
    assert (start["source"], start["end"], start["arguments"]) == (video, None, ["$HOME", "; a b"])
    assert summary.events[0].as_json().items() <= end.items()
    assert end["size"] == Path(end["clip"]).stat().st_size
    assert not Path("x").exists()


def test_hanging_hook_does_not_block_the_run(video):
    code = "import os, time; open(f'{os.getpid()}.pid', 'w'); time.sleep(300)"
    assert Job(video, RunSettings.from_mapping({"on_event": create_python_command(code)})).run().frames == 200
    wait_until(lambda: len(list(Path().glob("*.pid"))) == 2)
    for path in Path().glob("*.pid"):
        os.kill(int(path.stem), signal.SIGKILL)  # it raises if the run had waited for the program, or killed it


@pytest.mark.parametrize(
    ("code", "timeout", "message"),
    [
        ("exit('no route')", 600, "failed with status 1: no route"),
        ("input(); __import__('time').sleep(99)", 0.1, "stopped"),
    ],
)
def test_a_failure_is_a_warning(monkeypatch, code, timeout, message):
    monkeypatch.setattr(hook, "TIMEOUT_SECONDS", timeout)
    warnings = []
    with redirect_warnings(warnings.append):
        runner = hook.Hook(hook.Command("--on-event", [sys.executable, "-c", code]))
    runner.send({"event": 1})
    wait_until(lambda: warnings)
    runner.close(lambda: False)
    assert message in warnings[0]


def test_shell_syntax_stays_text_and_is_reported():
    with pytest.warns(BgmixWarning, match="sh -c"):
        assert hook.parse_command(create_python_command("pass") + " >> log", "--on-event").arguments[-2:] == [
            ">>",
            "log",
        ]


def test_windows_commands_lose_their_quotes_and_keep_their_backslashes():
    command = r""""C:\Program Files\notify.exe" --room="front hall" D:\O'Brien\#1 "" """
    expected = [r"C:\Program Files\notify.exe", "--room=front hall", r"D:\O'Brien\#1", ""]
    assert hook.split_command(command, windows=True) == expected
