"""Helpers for the tests of `bgmix batch`, whose output directory is always out/."""

import csv
import json
from pathlib import Path

from harness import run_bgmix, wait_until

BUSY_FRAME_COUNT = 70
QUIET_FRAME_COUNT = 20


def run_batch(*arguments, status=0):
    """Return the JSON entries by file name."""
    outcome = run_bgmix("batch", *arguments, "--out", "out", "--json")
    assert outcome.status == status, outcome.err
    return {file["source"]: file for file in json.loads(outcome.out)["files"]}


def get_statuses(files):
    return {name: file["status"] for name, file in files.items()}


def list_outputs():
    """Return every file under out/, including temporary ones, except the records."""
    paths = (path.relative_to("out") for path in Path("out").rglob("*") if path.is_file())
    return {path.as_posix() for path in paths if path.parts[0] != ".bgmix"}


def read_outputs():
    return {name: Path("out", name).read_bytes() for name in list_outputs()}


def read_summary_table():
    with Path("out/summary.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def create_blocking_hook(log_path):
    """Return a command that appends its worker's process id to `log_path`, and blocks until that file is removed."""
    wait_loop = f"while [ -e {log_path} ] && kill -0 $PPID 2>/dev/null; do sleep 0.05; done"
    return f"sh -c 'echo $PPID >> {log_path}; {wait_loop}'"


def wait_for_hook(log_path, call_count=1):
    """Return the process id of the worker that made that call of the blocking hook."""
    wait_until(lambda: log_path.exists() and log_path.read_text().count("\n") >= call_count)
    return int(log_path.read_text().split()[call_count - 1])
