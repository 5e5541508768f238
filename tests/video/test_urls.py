from pathlib import Path

import pytest

from bgmix.urls import list_url_encodings, redact_text, redact_url


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("rtsp://admin:hunter2@10.0.0.5:554/live/1", "rtsp://10.0.0.5:554/live/1"),
        ("rtsp://admin:hun@ter/2#?@cam/live", "rtsp://cam/live"),
        ("http://cam/video.cgi?user=admin&pwd=hunter2", "http://cam/video.cgi"),
        ("http://cam/video.cgi?pwd=hun@ter2", "http://..."),
        ("rtsp://cam/user=admin_password=hunter2_channel=1", "rtsp://cam/user"),
        ("rtsp:/admin:hunter2@cam/live", "cam/live"),
        ("admin:hunter2@cam/live", "cam/live"),
        ("00.08[R][0@0] a&b.mp4", "00.08[R][0@0] a&b.mp4"),
    ],
)
def test_redact_url_removes_credentials(url, expected):
    assert redact_url(url) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("cannot open rtsp://admin:hunter2@cam/live: timeout", "cannot open rtsp://cam/live: timeout"),
        ("received 'http://cam/a?pwd=hunter2', and rtsp://a:b@c.", "received 'http://cam/a', and rtsp://c."),
        ("cannot read rtsp:/admin:hun%2Fter2@cam/live (missing)", "cannot read rtsp:/cam/live (missing)"),
        (r"C:/clips/a@b.mp4 ends at 0:01:30; mail a@b", r"C:/clips/a@b.mp4 ends at 0:01:30; mail a@b"),
    ],
)
def test_redact_text_finds_urls_in_a_sentence(text, expected):
    assert redact_text(text) == expected


@pytest.mark.parametrize("url", ["rtsp://admin:hun ter'2\\@cam/live/", "admin:hunter2@cam/live"])
def test_redact_text_matches_known_sources_literally(url):
    for argument in (url, f"--end={url}"):
        redacted = redact_text(f"{url} {url!r} {Path(url)}", ["run", argument])
        assert redacted.count("cam/live") == 3
        assert "hun" not in redacted


def test_password_with_percent_escape_has_two_encodings():
    assert list_url_encodings("rtsp://a:Xy%41z@cam/1") == ["rtsp://a:Xy%41z@cam/1", "rtsp://a:Xy%2541z@cam/1"]
    assert list_url_encodings("rtsp://a:x/y#@cam/1") == ["rtsp://a:x%2Fy%23@cam/1"]
    assert list_url_encodings("rtsp://cam:554/a@b") == ["rtsp://cam:554/a@b"]
