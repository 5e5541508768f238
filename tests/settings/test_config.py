import pytest
from harness import run_bgmix

from bgmix import SettingsError
from bgmix.formatting import format_timecode
from bgmix.settings.config import read_config
from bgmix.settings.declare import get_setting_names
from bgmix.settings.keywords import ModelKeywords, WatchKeywords
from bgmix.settings.model import ModelSettings
from bgmix.settings.outputs import OutputSettings
from bgmix.settings.run import WATCH_GROUPS
from bgmix.settings.source import SourceSettings


def parse_config(tmp_path, content):
    (tmp_path / "c.toml").write_bytes(content.encode() if isinstance(content, str) else content)
    return read_config(tmp_path / "c.toml", *WATCH_GROUPS)


def test_no_two_groups_share_a_name():
    names = get_setting_names(*WATCH_GROUPS, OutputSettings)
    assert len(names) == len(set(names))


@pytest.mark.parametrize(
    "content",
    [
        "history = 90\nevent_gap = 1",
        "\ufeffhistory = 90\r\nevent-gap = 1.0\r\n",
        "[model]\nhistory = 90\n[events]\nevent_gap = 1",
    ],
)
def test_encoding_and_layout_variants_are_equivalent(tmp_path, content):
    assert parse_config(tmp_path, content) == {"history": 90, "event_gap": 1}


def test_a_mask_image_is_found_beside_the_file(tmp_path):
    (tmp_path / "lawn.png").touch()
    assert parse_config(tmp_path, 'ignore = ["lawn.png", "0,0,9,9"]') == {
        "ignore": [str(tmp_path / "lawn.png"), "0,0,9,9"]
    }


def test_zone_and_reference_images_are_found_beside_the_file(tmp_path):
    (tmp_path / "bay.png").touch()
    path = str(tmp_path / "bay.png")
    assert parse_config(tmp_path, 'zone = "a=bay.png"\nreference = "bay.png"') == {
        "zone": f"a={path}",
        "reference": path,
    }
    assert parse_config(tmp_path, '[zone]\na = "bay.png"') == {"zone": {"a": path}}


def test_typed_keywords_match_the_settings():
    assert WatchKeywords.__optional_keys__ == set(get_setting_names(*WATCH_GROUPS))
    assert ModelKeywords.__optional_keys__ == set(ModelSettings.get_names())


@pytest.mark.parametrize(
    ("text", "expected"), [("50GB", 50 * 10**9), ("1.5 gib", 3 << 29), ("200k", 200_000), ("9B", 9)]
)
def test_storage_sizes(text, expected):
    assert OutputSettings(max_storage=text).max_storage_bytes == expected


def test_command_reports_the_settings_that_it_does_not_use(tmp_path):
    (tmp_path / "c.toml").write_text('history = 90\nclips = "c"\nignore = "0,0,9,9"')
    outcome = run_bgmix("compare", tmp_path / "missing.mp4", "--config", tmp_path / "c.toml")
    assert outcome.err.splitlines()[0].endswith("c.toml: this command does not use clips, ignore")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("histroy = 9", "did you mean history"),
        ('history = "many"', "history must be an integer"),
        ("scale = 7", "scale must be at most 1"),
        ("scale = 0,5", "not valid TOML.*line 1"),
        (r'clips = "D:\new"', "single quotes"),
        ("method = robust", "line 1.*lines look like"),
        ("history = 9\n[model]\nhistory = 8", "set twice"),
        ("history = 9".encode("utf-16"), "save it as UTF-8"),
        ("#" * 2**21, "too large"),
    ],
    ids=lambda value: value[:20],
)
def test_invalid_file_error_names_path_and_cause(tmp_path, content, cause):
    with pytest.raises(SettingsError, match=rf"c\.toml.*{cause}"):
        parse_config(tmp_path, content)


@pytest.mark.parametrize("spelling", ["90.5", '"90.5s"', '"1:30.5"', '"0:01:30.500"', "00:01:30.5"])
def test_time_formats(tmp_path, spelling):
    assert (
        format_timecode(SourceSettings.from_mapping(parse_config(tmp_path, f"start = {spelling}")).start)
        == "0:01:30.50"
    )


@pytest.mark.parametrize("times", [{"start": "soon"}, {"start": -1}, {"start": 5, "end": "0:05"}, {"end": 0}])
def test_invalid_times_are_rejected(times):
    with pytest.raises(SettingsError):
        SourceSettings(**times)
