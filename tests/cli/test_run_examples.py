"""The examples in the manual, and the sample pipeline."""

import re
import runpy
import shlex
import sys
from pathlib import Path

import pytest
from harness import run_bgmix

ROOT = Path(__file__).parents[2]
EXAMPLES = [
    pytest.param(*block, id=f"{page}-{block[0]}")
    for page in ("README", "docs/run", "docs/cameras", "docs/library", "docs/api", "docs/sources")
    for block in re.findall(r"```(sh|python|toml)\n(.*?)```", (ROOT / f"{page}.md").read_text("utf-8"), re.S)
]


@pytest.mark.parametrize(("language", "code"), EXAMPLES)
def test_an_example_runs(language, code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("samples").symlink_to(ROOT / "samples")
    if language == "python":
        exec(code, {})
    elif language == "toml":
        Path("c.toml").write_text(code)
        assert run_bgmix("run", "samples/courtyard.mp4", "--config", "c.toml", "--json").summary["width"] == 320
    else:
        for line in code.splitlines():
            status, _, err = run_bgmix(*shlex.split(line, comments=True)[1:])
            assert (status, err) == (0, "")


def test_second_stage_sample_receives_only_the_objects(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["second_stage.py"])
    runpy.run_path(str(ROOT / "samples" / "second_stage.py"))
    *detections, fraction_line = capsys.readouterr().out.splitlines()
    assert {re.search("upright|wide", line)[0] for line in detections} == {"upright", "wide"}
    assert 0 < float(re.search(r"([\d.]+)%", fraction_line)[1]) < 2
