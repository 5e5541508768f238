"""The manual's tables of defaults and the API reference agree with the code."""

import ast
import dataclasses
import re
from pathlib import Path

import pytest

import bgmix
from bgmix.settings.declare import get_setting_names
from bgmix.settings.run import RUN_GROUPS, WATCH_GROUPS

DOCS = Path(__file__).parents[2] / "docs"
FIELDS = {field.name: field for group in RUN_GROUPS for field in dataclasses.fields(group)}
DEFAULT_WORDS = {"off": "False", "none": "None", "objects": "'objects'"}


def read_tables(page):
    """Return each table as a list of rows of cells. The first row is its header."""
    tables = re.findall(r"(?:^\|.*\n)+", (DOCS / page).read_text("utf-8"), re.MULTILINE)
    return [
        [[cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines() if "---" not in line]
        for table in tables
    ]


def read_setting_rows(page):
    return {
        name.replace("-", "_"): dict(zip(header, row, strict=True))
        for header, *rows in read_tables(page)
        if header[:2] == ["Setting", "Default"]
        for row in rows
        for name in re.findall(r"`(?:--)?([\w-]+)`", row[0])
    }


@pytest.mark.parametrize("page", ["api.md", "cameras.md"])
def test_documented_defaults_and_ranges(page):
    rows = read_setting_rows(page)
    assert rows
    for name, row in rows.items():
        default = row["Default"].strip("`")
        assert ast.literal_eval(DEFAULT_WORDS.get(default, default)) == FIELDS[name].default, name
        if row.get("Range"):
            low, high = map(float, row["Range"].replace(",", "").split(" to "))
            assert (low, high) == (FIELDS[name].metadata["low"], FIELDS[name].metadata["high"]), name


def test_api_reference_lists_every_setting_and_export():
    assert read_setting_rows("api.md").keys() == set(get_setting_names(*WATCH_GROUPS))
    text = (DOCS / "api.md").read_text("utf-8")
    assert [name for name in bgmix.__all__ if f"`{name}`" not in text] == []


def test_documented_attributes_exist():
    watcher = bgmix.watch(DOCS.parent / "samples" / "courtyard.mp4", scale=0.25)
    result = next(result for result in watcher if result.event and result.tracks and result.blobs)
    instances = [watcher, watcher.video, watcher.subtractor, bgmix.Tracker(), result, result.frame, result.event]
    instances += [result.tracks[0], result.blobs[0], result.blobs[0].box]
    tables = {header[0].strip("`"): rows for header, *rows in read_tables("api.md") if header[0].startswith("`")}
    assert len(tables) == len(instances)
    for class_name, rows in tables.items():
        (instance,) = (instance for instance in instances if isinstance(instance, getattr(bgmix, class_name)))
        names = [name for row in rows for name in re.findall(r"`(\w+)[`(]", row[0])]
        assert [name for name in names if not hasattr(instance, name)] == [], class_name
