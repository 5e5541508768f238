"""The page in Chromium, at desktop and phone widths."""

import contextlib
import re
import shlex
import tomllib
from pathlib import Path

import numpy as np
import pytest
from harness import wait_until
from playwright.sync_api import expect, sync_playwright
from service_harness import SHORT_EVENTS, format_cameras, format_log_row, run_service

from bgmix.motion.regions import create_region_mask
from bgmix.settings.events import EventSettings

DESKTOP = {"viewport": {"width": 1280, "height": 800}}
PHONE = {"viewport": {"width": 360, "height": 740}, "is_mobile": True, "has_touch": True}
MARKUP_NAME = "<img src=x onerror=alert(1)> a/b&c?#'\""

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def open_page(program):
    @contextlib.contextmanager
    def open_url(url, device=DESKTOP):
        """On exit, check that the page raised no error and requested nothing from another origin."""
        problems = []
        with browser.new_context(**device, permissions=["clipboard-read"]) as context:
            page = context.new_page()
            page.on("pageerror", problems.append)
            page.on("request", lambda request: url in request.url or problems.append(request.url))
            page.on("console", lambda message: "Content Security" in message.text and problems.append(message.text))
            page.goto(url)
            yield page
        assert not problems

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium"), args=["--disable-gpu"])
        yield open_url
        browser.close()


def assert_fits_width(page):
    widths = "[document.documentElement, ...document.querySelectorAll('dialog[open]')].map(e => e.scrollWidth)"
    assert max(page.evaluate(widths)) <= page.viewport_size["width"]


def assert_clip_plays(page):
    card = page.locator(".event:enabled").first
    card.scroll_into_view_if_needed()
    expect(card.locator("img")).to_have_js_property("naturalWidth", 160)
    card.click()
    video = page.locator("video")
    expect(video).to_have_js_property("ended", True)
    assert video.evaluate("video => video.videoWidth") == 160
    assert video.evaluate("video => video.getVideoPlaybackQuality().totalVideoFrames") >= 10
    assert_fits_width(page)
    page.get_by_role("button", name="Close").click()


def test_cameras_and_clips_before_and_after_a_restart(open_page, camera_server, walker_video):
    sources = {MARKUP_NAME: camera_server.publish("door", walker_video), "y" * 50: camera_server.get_url("yard")}
    toml = f"{SHORT_EVENTS}clips = 'clips'\n{format_cameras(**sources)}"
    with contextlib.ExitStack() as stack:
        client = stack.enter_context(run_service(toml))
        with open_page(client.url) as page:
            expect(page.locator(".camera h3")).to_have_text(list(sources))
            expect(page.locator(".camera .badge")).to_have_text(["online", "offline"])
            expect(page.locator(".camera .error").last).to_contain_text("404")
            image = page.locator(".camera img").first
            expect(image).to_have_js_property("naturalWidth", 160)
            expect(image).not_to_have_attribute("src", image.get_attribute("src"))
            assert_clip_plays(page)
            expect(page.locator(".event .muted").first).to_contain_text(MARKUP_NAME)
            assert page.locator("img[src=x]").count() == 0 and "opensesame" not in page.content()

            stack.close()
            expect(page.locator("#summary")).to_have_text("No connection to bgmix")

    camera_server.unpublish("door")
    with run_service(toml) as client, open_page(client.url, PHONE) as page:
        expect(page.locator("#summary")).to_have_text("0 of 2 online")
        assert_clip_plays(page)
        assert_fits_width(page)


def test_token_form_paging_and_a_clip_that_cannot_play(open_page, camera_server):
    Path("clips").mkdir()
    Path("clips/<b>.mp4").write_text("not a video")
    Path("e-door.jsonl").write_text("".join(format_log_row(number) for number in range(1, 30)))
    Path("e-yard.jsonl").write_text(format_log_row(1, "clips/<b>", kind="scene_change"))
    cameras = format_cameras(door=camera_server.get_url("door"), yard=camera_server.get_url("yard"))
    toml = f"token = 'a+b&c'\nclips = 'clips'\nevents = 'e.jsonl'\n{cameras}"
    with run_service(toml) as client, open_page(client.url, PHONE) as page:
        page.get_by_label("Token").fill("a+b&c")
        page.get_by_role("button").click()
        expect(page.locator(".event")).to_have_count(24)
        assert page.url == client.url
        page.get_by_role("button", name="Older").click()
        expect(page.locator(".event")).to_have_count(6)
        page.locator("#event-filter").select_option("yard")
        expect(page.locator(".event .muted")).to_have_text(["yard · 2.0 s · scene change"])
        page.locator(".event").click()
        expect(page.get_by_text("cannot play the clip")).to_be_visible()


def test_a_hidden_tab_requests_no_images(open_page, walker_video, camera_server):
    toml = format_cameras(door=camera_server.publish("door", walker_video))
    with run_service(toml) as client, open_page(client.url) as page:
        expect(page.locator(".camera img")).to_have_js_property("naturalWidth", 160)
        page.evaluate("""() => {
            Object.defineProperty(document, "hidden", {value: true});
            window.fetchCount = 0;
            window.fetch = async () => fetchCount++;
        }""")
        page.wait_for_timeout(700)
        assert page.evaluate("fetchCount") == 0


@pytest.mark.parametrize("device", [DESKTOP, PHONE], ids=["desktop", "phone"])
def test_drawn_shapes_become_settings(open_page, walker_video, device):
    def to_position(x, y):
        box = page.locator("svg").bounding_box()
        return box["x"] + box["width"] * x / 100, box["y"] + box["height"] * y / 100

    def drag(start, end):
        page.mouse.move(*to_position(*start))
        page.mouse.down()
        page.mouse.move(*to_position(*end), steps=2)
        page.mouse.up()

    toml = f"{format_cameras(door=walker_video)}scale = 0.5\nignore = ['80,60,40,30', '0,0,5%,5%']"
    with run_service(toml) as client, open_page(client.url, device) as page:
        page.get_by_role("button", name="Draw").click()
        expect(page.locator("svg path")).to_have_count(2)
        box = page.locator("svg path").first.bounding_box()
        assert (box["x"], box["y"]) == pytest.approx(to_position(50, 50), abs=6)
        page.get_by_role("button", name="Remove").last.click()

        page.get_by_label("Region").check()
        origin = to_position(0, 0)
        drag((100.5, 90), (25, 10))
        assert page.locator("#shapes li").count() == 1  # that drag began outside the image
        drag((25, 90), (101, 10))
        page.get_by_label("Zone").check()
        for corner in [(10, 10), (60, 20), (30, 70), (10, 10)]:
            (page.touchscreen.tap if device is PHONE else page.mouse.click)(*to_position(*corner))
        page.get_by_label("Line").check()
        drag((20, 50), (80, 50))
        page.get_by_label("Name").last.fill('it\'s "the" <b>gate')
        assert_fits_width(page)
        assert to_position(0, 0) == origin  # the image stays in place while the list grows
        page.get_by_role("button", name="Copy").first.click()
        wait_until(lambda: page.evaluate("navigator.clipboard.readText()").startswith("ignore"), 10)
        values = tomllib.loads(page.evaluate("navigator.clipboard.readText()"))
        arguments = shlex.split(page.locator("#options").inner_text())

    options = [argument for kind, items in values.items() for item in items for argument in (f"--{kind}", item)]
    assert arguments == options
    settings = EventSettings(**values)
    expected_mask = np.zeros((120, 160), bool)
    expected_mask[12:108, 40:] = True
    expected_mask[60:90, 80:120] = False
    assert np.mean((create_region_mask(settings, (160, 120), (160, 120)) > 0) != expected_mask) < 0.03
    (zone,), (line,) = values["zone"], values["line"]
    assert line.startswith('it\'s "the" <b>gate=') and zone.startswith("zone1=")
    percentages = [float(number) for number in re.findall(r"([\d.]+)%", zone + line)]
    assert percentages == pytest.approx([10, 10, 60, 20, 30, 70, 20, 50, 80, 50], abs=0.6)
