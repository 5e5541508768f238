"""`bgmix compare`: scores against a reference implementation, label formats, and the report."""

import json
import re
import shlex
import shutil
import signal
from pathlib import Path

import cv2
import numpy as np
import pytest
from harness import read_video, run_bgmix, start_bgmix_process, wait_until, write_video
from hypothesis import given
from hypothesis import strategies as st
from mock_camera import MockCamera, contains_password
from playwright.sync_api import sync_playwright
from scenes import box_to_slices, generate_walker_frames, get_walker_box

from bgmix import Subtractor
from bgmix.evaluation.scores import Counts
from bgmix.evaluation.statistics import MAX_TIMELINE_BINS, ErrorFrame, Timeline, WorstFrames

PROJECT_ROOT = Path(__file__).parents[2]
WIDTH, HEIGHT = 64, 80
FRAME_COUNT = 40
FRAMES = generate_walker_frames(FRAME_COUNT, start=15, width=WIDTH, height=HEIGHT)


def create_labels(t):
    """The walker, with an unknown border, a shadow that it does not cast, and a strip outside the region."""
    x, y, width, height = get_walker_box(t, 15)
    labels = np.zeros((HEIGHT, WIDTH), np.uint8)
    labels[box_to_slices((x + 1, y - 9, width + 2, height))] = 170
    labels[box_to_slices((x + 2, y - 8, width, height - 2))] = 255
    labels[box_to_slices((x, y + 26, width, 8))] = 50
    labels[50:53] = 85
    return labels


def write_sequence(directory, frames=FRAMES, scored=range(FRAME_COUNT), relabel=lambda labels: labels):
    for name in ("input", "groundtruth"):
        Path(directory, name).mkdir(parents=True)
    for t, frame in enumerate(frames):
        cv2.imwrite(f"{directory}/input/in{t + 1:06}.png", frame)
        if t in scored:
            cv2.imwrite(f"{directory}/groundtruth/gt{t + 1:06}.png", relabel(create_labels(t)))
    return Path(directory)


def compute_reference_scores(masks, scored=range(FRAME_COUNT), is_in_region=lambda x, y: True):
    """CDnet's definitions, a pixel at a time."""
    tp = fp = fn = tn = 0
    for t in scored:
        for y, (labels, mask_row) in enumerate(zip(create_labels(t).tolist(), masks[t].tolist(), strict=True)):
            for x in range(WIDTH):
                if is_in_region(x, y) and labels[x] == 255:
                    tp += mask_row[x] == 255
                    fn += mask_row[x] != 255
                elif is_in_region(x, y) and labels[x] in (0, 50):
                    fp += mask_row[x] == 255
                    tn += mask_row[x] != 255
    recall = tp / (tp + fn)
    precision = tp / (tp + fp)
    return {
        "recall": recall,
        "precision": precision,
        "specificity": tn / (tn + fp),
        "false_positive_rate": fp / (fp + tn),
        "false_negative_rate": fn / (tp + fn),
        "percentage_wrong": 100 * (fn + fp) / (tp + fn + fp + tn),
        "f_measure": 2 * precision * recall / (precision + recall),
    }


def compute_masks(subtractor):
    return np.array([subtractor.apply(frame) for frame in FRAMES])


MOG2 = compute_masks(cv2.createBackgroundSubtractorMOG2())


def run_compare(*arguments):
    return run_bgmix("compare", *arguments, "--json").summary


def assert_scores(metrics, expected):
    assert {name: metrics[name] for name in expected} == pytest.approx(expected)


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_json_keys_are_stable():
    summary = run_compare(write_sequence("s"))
    scores = "recall precision specificity false_positive_rate false_negative_rate percentage_wrong f_measure"
    speed = "seconds fps ns_per_pixel foreground_share agreement overlap times_mog2"
    group = "frames scored_frames width height methods"
    assert " ".join(summary) == f"source threads interrupted warnings {group} categories sequences"
    assert " ".join(summary["sequences"]["s"]) == f"category {group}"
    assert [" ".join(category) for category in summary["categories"].values()] == [group]
    metrics = summary["methods"]["bgmix"]
    assert " ".join(metrics) == f"{speed} {scores} counts mean_of_categories"
    assert " ".join(metrics["mean_of_categories"]) == scores
    assert " ".join(metrics["counts"]) == "true_positives false_positives false_negatives true_negatives"


def test_scores_follow_cdnet_definitions():
    summary = run_compare(write_sequence("s"), "--train", 0)
    assert list(summary["methods"]) == ["bgmix", "mog2"] and not summary["warnings"]
    assert (MOG2 == 127).any()
    assert_scores(summary["methods"]["mog2"], compute_reference_scores(MOG2))
    assert_scores(summary["methods"]["bgmix"], compute_reference_scores(compute_masks(Subtractor())))


@pytest.mark.parametrize("content", [b"21 35", b"21\t35\r\n", b"\xef\xbb\xbf21,35\n", "21 35".encode("utf-16")])
def test_only_labeled_frames_within_the_regions_are_scored(content):
    labeled = [t for t in range(FRAME_COUNT) if t % 3]
    directory = write_sequence("s", scored=labeled)
    (directory / "temporalROI.txt").write_bytes(content)
    cv2.imwrite("s/ROI.bmp", np.tile(255 * (np.arange(WIDTH) >= 9).astype(np.uint8), (HEIGHT, 1)))
    cv2.imwrite("s/groundtruth/gt000023.png", np.full((HEIGHT, WIDTH), 85, np.uint8))
    scored = [t for t in labeled if 21 <= t + 1 <= 35 and t + 1 != 23]
    summary = run_compare("s", "--methods", "mog2")
    assert (summary["frames"], summary["scored_frames"]) == (FRAME_COUNT, len(scored))
    assert_scores(summary["methods"]["mog2"], compute_reference_scores(MOG2, scored, lambda x, y: x >= 9))


@pytest.mark.parametrize(
    "relabel", [lambda labels: cv2.cvtColor(labels, cv2.COLOR_GRAY2BGRA), lambda labels: labels * np.uint16(257)]
)
def test_labels_in_color_or_16_bits_score_the_same(relabel):
    summary = run_compare(write_sequence("s", relabel=relabel), "--methods", "mog2")
    assert_scores(summary["methods"]["mog2"], compute_reference_scores(MOG2))


def test_an_unreadable_frame_does_not_shift_the_labels():
    write_sequence("s")
    Path("s/input/in000003.png").write_bytes(b"")
    subtractor = cv2.createBackgroundSubtractorMOG2()
    masks = {t: subtractor.apply(frame) for t, frame in enumerate(FRAMES) if t != 2}
    summary = run_compare("s", "--methods", "mog2")
    assert "in000003.png" in summary["warnings"][0]
    assert_scores(summary["methods"]["mog2"], compute_reference_scores(masks, masks))


def test_a_tree_gives_means_by_category_and_overall():
    spans = {"day/a": range(20, 25), "day/b": range(25, 40), "night/a": range(33, 36)}
    for name, scored in spans.items():
        write_sequence(f"tree/{name}", scored=scored)
    a, b, c = (compute_reference_scores(MOG2, scored)["f_measure"] for scored in spans.values())
    summary = run_compare("tree", "--methods", "mog2")

    def get_scores(parts):
        return {name: part["methods"]["mog2"]["f_measure"] for name, part in parts.items()}

    assert get_scores(summary["sequences"]) == pytest.approx({"day/a": a, "day/b": b, "night/a": c})
    assert get_scores(summary["categories"]) == pytest.approx({"day": (a + b) / 2, "night": c})
    assert summary["methods"]["mog2"]["f_measure"] == pytest.approx((a + b + c) / 3)
    assert summary["methods"]["mog2"]["mean_of_categories"]["f_measure"] == pytest.approx((a + b) / 4 + c / 2)
    text = run_bgmix("compare", "tree", "--methods", "mog2").out
    assert "night/a" in text and f"{(a + b + c) / 3:.3f}" in text.splitlines()[-1]


def test_without_foreground_scores_are_null_not_zero():
    write_sequence("s", FRAMES[:10], relabel=np.zeros_like)
    metrics = run_compare("s", "--methods", "mog2-cleaned", "--report", "r.html")["methods"]["mog2-cleaned"]
    assert (metrics["recall"], metrics["f_measure"], metrics["specificity"]) == (None, None, 1)


def test_a_video_gets_speed_foreground_fraction_and_agreement_and_a_side_by_side_video():
    summary = run_compare(write_video("v.mkv", FRAMES, "ffv1", "bgr0"), "--side-by-side", "both.mp4", "--train", 0)
    bgmix_masks = compute_masks(Subtractor()) == 255
    mog2_masks = MOG2 == 255
    metrics = summary["methods"]["mog2"]
    expected = {
        "foreground_share": mog2_masks.mean(),
        "agreement": (bgmix_masks == mog2_masks).mean(),
        "overlap": (bgmix_masks & mog2_masks).sum() / (bgmix_masks | mog2_masks).sum(),
        "fps": FRAME_COUNT / metrics["seconds"],
    }
    assert_scores(metrics, expected)
    assert "f_measure" not in metrics
    assert summary["methods"]["bgmix"]["times_mog2"] == metrics["seconds"] / summary["methods"]["bgmix"]["seconds"] > 0
    images, _ = read_video("both.mp4")
    panels = np.split(images[-1][-HEIGHT:], 3, axis=1)
    assert len(images) == FRAME_COUNT and np.mean((panels[2][:, :WIDTH] > 128) == mog2_masks[-1]) > 0.99


def test_every_method_on_a_video_with_true_masks():
    write_video("v.mkv", FRAMES, "ffv1", "bgr0")
    write_video("truth.mkv", [create_labels(t) for t in range(FRAME_COUNT - 5)], "ffv1", "gray")
    summary = run_compare("v.mkv", "--truth", "truth.mkv", "--methods", "all", "--train", 0)
    assert set(summary["methods"]) == {"bgmix", "classic", "mog2", "mog2-cleaned", "knn", "knn-cleaned"}
    assert "last 5 frames are not scored" in summary["warnings"][0]
    disk = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (7, 7))
    cleaned = [cv2.morphologyEx(cv2.medianBlur(mask // 255 * 255, 5), cv2.MORPH_CLOSE, disk) for mask in MOG2]
    for name, masks in {"mog2-cleaned": cleaned, "classic": compute_masks(Subtractor("classic"))}.items():
        assert_scores(summary["methods"][name], compute_reference_scores(masks, range(FRAME_COUNT - 5)))


def test_a_mask_directory_is_paired_by_number_or_order_or_rejected():
    write_sequence("s", scored=range(20, 35))
    write_sequence("whole")
    write_video("v.mkv", FRAMES, "ffv1", "bgr0")
    summary = run_compare("s/input", "--truth", "s/groundtruth", "--methods", "mog2")
    assert_scores(summary["methods"]["mog2"], compute_reference_scores(MOG2, range(20, 35)))
    assert run_bgmix("compare", "v.mkv", "--truth", "s/groundtruth").is_one_line(1, "from 21 to 35")
    for t in range(FRAME_COUNT):
        Path(f"whole/groundtruth/gt{t + 1:06}.png").rename(f"whole/groundtruth/mask-{t}.png")
    for source in ("v.mkv", "s/input"):
        summary = run_compare(source, "--truth", "whole/groundtruth", "--methods", "mog2")
        assert_scores(summary["methods"]["mog2"], compute_reference_scores(MOG2))


@pytest.mark.parametrize("options", [[], ["--train", 10], ["--train", "all"], ["--reference", "empty.png"]])
def test_bgmix_is_scored_on_the_masks_that_run_writes(options):
    write_video("v.mp4", FRAMES[20:] + FRAMES[:20])  # the walker is in the first frame
    cv2.imwrite("empty.png", FRAMES[0])
    for name, method in {"bgmix": "robust", "classic": "classic"}.items():
        assert run_bgmix("run", "v.mp4", "--masks", f"{name}.mkv", "--method", method, *options).status == 0
        summary = run_compare("v.mp4", "--truth", f"{name}.mkv", "--methods", "bgmix,classic", *options)
        counts = summary["methods"][name]["counts"]
        assert counts["true_positives"] and not counts["false_positives"] and not counts["false_negatives"]


def test_a_setting_is_reported_only_if_no_method_uses_it():
    write_sequence("s", FRAMES[:3])
    assert not run_compare("s", "--methods", "bgmix,classic", "--sensitivity", 2, "--slow-objects")["warnings"]
    [warning] = run_compare("s", "--methods", "classic,mog2", "--sensitivity", 2)["warnings"]
    assert "sensitivity has no effect" in warning
    [warning] = run_compare("s", "--methods", "knn", "--train", 2)["warnings"]
    assert "train has no effect" in warning


def test_the_manuals_commands_run():
    shutil.copytree(PROJECT_ROOT / "samples", "samples")
    commands = re.findall(r"^bgmix (.*)", (PROJECT_ROOT / "docs/compare.md").read_text(encoding="utf-8"), re.MULTILINE)
    assert {run_bgmix(*shlex.split(command), "--start", 5, "--end", 5.2).status for command in commands} == {0}


@pytest.mark.parametrize(
    ("corrupt_labels", "message"),
    [
        (lambda: Path("s/temporalROI.txt").write_text("20"), "first and the last"),
        (lambda: Path("s/temporalROI.txt").write_text("470 1700"), "no frame from 470 to 1700"),
        (lambda: Path("s/groundtruth/gt000030.png").write_bytes(b"x"), "gt000030.png is corrupt"),
        (lambda: cv2.imwrite("s/groundtruth/gt000030.png", create_labels(29)[:9]), "64x9"),
        (lambda: cv2.imwrite("s/groundtruth/gt30.bmp", create_labels(29)), "two files for frame 30"),
        (lambda: cv2.imwrite("s/groundtruth/gt000030.png", create_labels(29) // 255), "with 255"),
    ],
)
def test_invalid_labels_are_rejected(corrupt_labels, message):
    write_sequence("s", scored=[29])
    corrupt_labels()
    assert run_bgmix("compare", "s", "--methods", "mog2", "--report", "r.html").is_one_line(1, message)
    assert not Path("r.html").exists()


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["--methods", "mog3"], 2, "not 'mog3'"),
        (["--report", "old.html"], 1, "--overwrite"),
        (["--report", "rtsp://admin:secret@cam/r.html"], 2, "not a URL"),
        (["--report", "r.csv"], 2, ".html"),
        (["--report", "old.html/r.html"], 1, "cannot write"),
        (["--side-by-side", "v.mp4", "--overwrite"], 2, "over the input"),
        (["--side-by-side", "t.mp4", "--truth", "t.mp4", "--overwrite"], 2, "over the input"),
    ],
)
def test_a_usage_error_changes_no_file(arguments, status, message):
    Path("old.html").write_text("mine")
    for name in ("v.mp4", "t.mp4"):
        write_video(name, FRAMES[:3])
    original_files = {path: path.read_bytes() for path in Path().iterdir()}
    assert run_bgmix("compare", "v.mp4", *arguments).is_one_line(status, message)
    assert original_files == {path: path.read_bytes() for path in Path().iterdir()}


def test_ctrl_c_ends_a_stalled_camera_with_its_results():
    with MockCamera() as camera:
        camera.play(FRAMES)
        arguments = camera.url, "--methods", "mog2", "--json", "--report", "r.html"
        with start_bgmix_process("compare", *arguments, text=True) as process:
            wait_until(lambda: "stalled" in process.stderr.readline())
            process.send_signal(signal.SIGINT)
            out, _ = process.communicate(timeout=60)
    summary = json.loads(out)
    assert process.returncode == 0 and summary["interrupted"] and summary["frames"]
    assert not contains_password(out + Path("r.html").read_text(encoding="utf-8"))


def test_the_report_in_a_browser(program):
    name = "<img src=x onerror=\"document.title='run'\"> [bold] $\\x$ {{1+1}} 門"
    write_sequence(f"tree/<b>&amp;/{name}")
    write_sequence("tree/plain/a", scored=range(30, 40))
    summary = run_compare("tree", "--report", "new/r.html")
    assert name in run_bgmix("compare", "tree", "--methods", "mog2").out
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=program("chromium")).new_page()
        requested_urls = []
        errors = []
        page.on("request", lambda request: requested_urls.append(request.url))
        page.on("pageerror", errors.append)
        page.goto(Path("new/r.html").resolve().as_uri())
        assert page.title() == "bgmix compare: tree" and not errors
        assert [url for url in requested_urls if not url.startswith("data:")] == [page.url]
        assert page.locator("section h2").first.inner_text() == f"<b>&amp;/{name}: F over time"
        displayed_scores = page.locator("table").nth(1).locator("td:last-child").all_inner_texts()
        assert displayed_scores == [f"{metrics['f_measure']:.3f}" for metrics in summary["methods"].values()]
        images = page.evaluate("[...document.images].map(image => [image.alt, image.naturalWidth])")
        assert all(width for _, width in images)
        assert [alt for alt, _ in images[:2]] == ["F-measure against frames per second", "F over time"]
        worst = cv2.imdecode(np.frombuffer(page.get_by_alt_text("mog2, frame").first.screenshot(), np.uint8), 1)
    for error_color in [(20, 110, 255), (255, 160, 50)]:
        assert (np.abs(worst.astype(int) - error_color).max(axis=2) < 30).any()


@given(st.integers(1, 5 * MAX_TIMELINE_BINS))
def test_a_timeline_is_bounded_and_keeps_every_count(length):
    timeline = Timeline()
    for number in range(length):
        timeline.add_frame(number, Counts(number, 1))
    assert len(timeline.first_frames) <= MAX_TIMELINE_BINS
    spans = map(range, timeline.first_frames, [*timeline.first_frames[1:], length], strict=True)
    assert timeline.counts == [Counts(sum(span), len(span)) for span in spans]


@given(st.lists(st.integers(1, 1000), min_size=1, max_size=300))
def test_the_worst_frame_is_always_kept(errors):
    worst = WorstFrames()
    for number, error_count in enumerate(errors):
        if worst.would_keep(number * 7, error_count):
            worst.add_frame(ErrorFrame(number * 7, error_count, {}))
    assert worst.frames[0].error_count == max(errors) and len(worst.frames) <= 2
