"""`bgmix batch` with real worker processes, and with a real Dask cluster on loopback."""

import logging
import os
import signal
import socket
import time
from contextlib import suppress
from pathlib import Path

import distributed
import psutil
import pytest
from batch_harness import (
    BUSY_FRAME_COUNT,
    create_blocking_hook,
    get_statuses,
    list_outputs,
    read_outputs,
    read_summary_table,
    run_batch,
    wait_for_hook,
)
from harness import read_video, run_bgmix, start_bgmix_process, wait_until

from bgmix.batch import cluster

DEADLY_HOOK = "sh -c 'kill -9 $PPID'"


@pytest.fixture
def dask_cluster():
    # Without a dashboard, the scheduler and each worker still serve HTTP, by default on every interface.
    with distributed.LocalCluster(
        n_workers=1,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        worker_dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0", "allowed_failures": 0},
        silence_logs=logging.CRITICAL,
    ) as local_cluster:
        yield local_cluster


def release_hooks(process, log_path):
    while process.poll() is None:
        log_path.unlink(missing_ok=True)
        time.sleep(0.05)


def write_playlist(name, repeat_count):
    Path(name).write_text("ffconcat version 1.0\n" + "file a.mp4\n" * repeat_count)


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def test_a_killed_workers_recording_is_redone(copy_video, tmp_path):
    copy_video("a.mp4")
    log_path = tmp_path / "workers"
    with start_bgmix_process("batch", "a.mp4", "--out", "out", "--on-event", create_blocking_hook(log_path)) as process:
        worker_id = wait_for_hook(log_path)
        assert psutil.Process(process.pid) in psutil.Process(worker_id).parents()
        os.kill(worker_id, signal.SIGKILL)
        wait_until(lambda: set(log_path.read_text().split()) - {str(worker_id)})
        release_hooks(process, log_path)
    assert process.returncode == 0
    assert list_outputs() == {"summary.csv", "a-masks.mkv", "a-events.csv"}
    assert read_summary_table()[0]["status"] == "done"
    assert len(read_video("out/a-masks.mkv")[0]) == BUSY_FRAME_COUNT


@pytest.mark.parametrize("uses_dask", [False, True])
def test_a_recording_that_kills_every_worker_fails_alone(copy_video, request, uses_dask):
    copy_video("deadly.mp4")
    copy_video("harmless.mp4", content="quiet")
    options = ["--workers", 1]
    if uses_dask:
        options = ["--scheduler", request.getfixturevalue("dask_cluster").scheduler_address]
    files = run_batch("*.mp4", "--on-event", DEADLY_HOOK, *options, status=1)
    assert get_statuses(files) == {"deadly.mp4": "failed", "harmless.mp4": "done"}
    assert "died" in files["deadly.mp4"]["error"]
    assert not [name for name in list_outputs() if name.startswith(".")]
    assert len(read_video("out/harmless-masks.mkv")[0]) == files["harmless.mp4"]["frames"]


def test_local_workers_open_no_port_and_ctrl_c_keeps_the_old_outputs(copy_video):
    copy_video("a.mp4")
    write_playlist("b.ffconcat", repeat_count=1)
    assert set(get_statuses(run_batch("a.mp4", "b.ffconcat", "--workers", 2)).values()) == {"done"}
    original_outputs = read_outputs()
    write_playlist("b.ffconcat", repeat_count=3000)
    with start_bgmix_process("batch", "b.ffconcat", "--out", "out", start_new_session=True, text=True) as process:
        wait_until(lambda: any(Path("out").glob(".bgmix-*.partial.mkv")))
        parent = psutil.Process(process.pid)
        children = parent.children(recursive=True)
        assert not [connection for member in [parent, *children] for connection in member.net_connections("inet")]
        os.killpg(process.pid, signal.SIGINT)
        output, errors = process.communicate(timeout=60)
    assert process.returncode == 128 + signal.SIGINT
    assert "1 left for the next call" in output and "Traceback" not in errors
    wait_until(lambda: not any(map(is_alive, children)))
    assert read_outputs() | {"summary.csv": b""} == original_outputs | {"summary.csv": b""}
    assert [row["status"] for row in read_summary_table()] == ["done", "stopped", "done"]


def test_workers_stop_when_the_parent_is_killed(copy_video):
    copy_video("a.mp4")
    write_playlist("b.ffconcat", repeat_count=3000)
    with start_bgmix_process("batch", "b.ffconcat", "--out", "out") as process:
        wait_until(lambda: any(Path("out").glob(".bgmix-*.partial.mkv")))
        children = psutil.Process(process.pid).children(recursive=True)
        process.kill()
    wait_until(lambda: not any(map(is_alive, children)))
    assert not [name for name in list_outputs() if not name.endswith(".lock")]


def test_losing_the_last_dask_worker_gives_a_warning(copy_video, dask_cluster, tmp_path):
    copy_video("a.mp4")
    log_path = tmp_path / "workers"
    options = ("--scheduler", dask_cluster.scheduler_address, "--on-event", create_blocking_hook(log_path))
    with start_bgmix_process("batch", "a.mp4", "--out", "out", *options, text=True) as process:
        wait_for_hook(log_path)
        dask_cluster.scale(0)
        assert "has no workers" in process.stderr.readline()
        dask_cluster.scale(1)
        release_hooks(process, log_path)
    assert process.returncode == 0
    assert len(read_video("out/a-masks.mkv")[0]) == BUSY_FRAME_COUNT


def test_an_unreachable_scheduler_is_one_error(copy_video, monkeypatch):
    copy_video("a.mp4")
    monkeypatch.setattr(cluster, "_CONNECT_TIMEOUT_SECONDS", 0.3)
    with socket.socket() as bound_socket:  # not listening
        bound_socket.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{bound_socket.getsockname()[1]}"
        outcome = run_bgmix("batch", "a.mp4", "--out", "out", "--scheduler", address)
    assert outcome.is_one_line(1, "cannot reach", address)
