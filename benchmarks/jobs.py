"""Whole jobs: start-up, the OpenCV loop, a scan for events, growth, and every call and output at every size.

python -m benchmarks.jobs [DATA_DIRECTORY] [--only PART] [--size SIZE] [--seconds SECONDS]
"""

import contextlib
import io
import os
import statistics
import sys
import tempfile
from pathlib import Path

import bgmix
from benchmarks.harness import (
    FRAME_COUNTS,
    SAMPLE,
    SIZES,
    decode,
    generate_video,
    list_recordings,
    measure_cpu_seconds,
    measure_seconds,
    repeat_video,
    run_parts,
    run_python,
)
from bgmix.cli import main

OPENCV_LOOP = """
import sys, cv2
capture, subtractor = cv2.VideoCapture(sys.argv[1]), cv2.createBackgroundSubtractorMOG2()
size = int(capture.get(cv2.CAP_PROP_FRAME_WIDTH)), int(capture.get(cv2.CAP_PROP_FRAME_HEIGHT))
writer = cv2.VideoWriter(sys.argv[2], cv2.VideoWriter_fourcc(*"FFV1"), capture.get(cv2.CAP_PROP_FPS), size, False)
assert writer.isOpened()
while (frame := capture.read()[1]) is not None:
    writer.write(subtractor.apply(frame))
writer.release()
"""
WITH_PEAK_MEMORY = """
import atexit, pathlib, re, bgmix.cli
atexit.register(lambda: print(re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1]))
bgmix.cli.main()
"""
COMMANDS = {
    "`--events`": "run --events e.csv",
    "`--masks` video": "run --masks m.mkv",
    "`--masks` PNGs": "run --masks pngs",
    "`--overlay`": "run --overlay o.mp4",
    "`--clips`": "run --clips clips --min-event-duration 0",
    "`--concat`": "run --concat all.mp4 --min-event-duration 0",
    "`--tracks`": "run --tracks t.csv",
    "`--heatmap`": "run --heatmap h.png",
    "`--background`": "run --background b.png",
    "`--model`": "run --model m.npz --events e.csv",
    "`--train all`": "run --train all --events e.csv",
    "`--scale 0.5`": "run --scale 0.5 --events e.csv",
    "`compare`": "compare",
    "`pixel`": "pixel 80 60",
}


def measure_startup(arguments):
    yield "Start-up, in a new process", "Seconds"
    with tempfile.TemporaryDirectory() as directory:
        first_masks = ["run", SAMPLE, "--method", arguments.method, "--end", 0.08]
        first_masks += ["--masks", f"{directory}/m.mkv", "--overwrite"]
        for name, words in (("`bgmix --help`", ["--help"]), ("The first two masks on disk, warm cache", first_masks)):
            yield name, f"{statistics.median(measure_seconds(_run_bgmix, *words) for _ in range(5)):.2f}"
        cold_environment = os.environ | {"NUMBA_CACHE_DIR": directory}
        yield "The same, cold cache", f"{measure_seconds(_run_bgmix, *first_masks, env=cold_environment):.1f}"


def measure_opencv(arguments):
    yield "Video", "Frames", "OpenCV loop, s", "`bgmix run`, s", "Ratio", "Decoding alone, s"
    for path in _select_recordings(arguments):
        with tempfile.TemporaryDirectory() as directory:
            masks_path = Path(directory, "bgmix.mkv")
            opencv_seconds = measure_seconds(run_python, "-c", OPENCV_LOOP, path, f"{directory}/opencv.mkv")
            seconds = measure_seconds(_run_bgmix, "run", path, "--method", arguments.method, "--masks", masks_path)
            frame_count = decode(masks_path)
        ratio = f"**{opencv_seconds / seconds:.1f}x**"
        decoding_seconds = measure_seconds(decode, path)
        yield path.stem, f"{frame_count:,}", f"{opencv_seconds:.1f}", f"{seconds:.1f}", ratio, f"{decoding_seconds:.1f}"


def measure_scan(arguments):
    """CPU time, with start-up. Decoding alone uses one thread, which takes the least CPU time."""
    yield "CPU seconds", "Decoding alone", "`bgmix run --events`", "Ratio"
    for path in _select_recordings(arguments):
        decoding_seconds = measure_cpu_seconds(decode, path, thread_count=1)
        with tempfile.TemporaryDirectory() as directory:
            options = "--method", arguments.method, "--events", f"{directory}/e.csv"
            scan_seconds = measure_cpu_seconds(_run_bgmix, "run", path, *options)
        yield path.stem, f"{decoding_seconds:.1f}", f"{scan_seconds:.1f}", f"**{scan_seconds / decoding_seconds:.1f}x**"


def measure_growth(arguments):
    yield "`bgmix run`, without start-up", "Frames", "Seconds", "ns per pixel", "Peak memory, MB"
    for size, repeat_count in (("720p", 1), ("720p", 10), ("4K", 1)):
        if arguments.size and size not in arguments.size:
            continue
        path = repeat_video(generate_video(size, 150), repeat_count)
        frame_count = 150 * repeat_count
        command = f"run --method {arguments.method}"
        seconds = _time_command(path, command)
        with tempfile.TemporaryDirectory() as directory:
            output = run_python("-c", WITH_PEAK_MEMORY, *command.split(), path, "--masks", f"{directory}/m.mkv")
        peak_megabytes = int(output.split()[-1]) / 1024
        nanoseconds_per_pixel = 1e9 * seconds / (frame_count * SIZES[size][0] * SIZES[size][1])
        yield size, f"{frame_count:,}", f"{seconds:.2f}", f"{nanoseconds_per_pixel:.2f}", f"{peak_megabytes:.0f}"


def measure_calls(arguments):
    yield "ms per frame", "Decoding", "`open_video`, BGR", "`apply`", "`find_blobs`", "`watch`", *COMMANDS
    for format_name in ("color", "gray", "16-bit gray", "10-bit color"):
        sizes = [size for size in arguments.size or SIZES if format_name != "10-bit color" or size == "1080p"]
        if sizes:
            _time_calls(generate_video("160x120", 30, format_name), arguments.method)  # compiles and imports
        for size in sizes:
            durations = _time_calls(generate_video(size, FRAME_COUNTS[size], format_name), arguments.method)
            yield f"{size} {format_name}", *(_format_number(1000 * value / FRAME_COUNTS[size]) for value in durations)


def _select_recordings(arguments) -> list[Path]:
    paths = list_recordings(arguments.data, arguments.seconds)
    return [path for path in paths if not arguments.size or _get_size_name(path) in arguments.size]


def _get_size_name(path: Path) -> str:
    with bgmix.open_video(path) as video:
        return f"{video.height}p"


def _run_bgmix(*words, **options) -> None:
    run_python("-m", "bgmix", *words, **options)


def _time_calls(path: Path, method: str) -> list[float]:
    images = [frame.image for frame in bgmix.open_video(path)]
    subtractor = bgmix.Subtractor(method)
    masks = []
    return [
        measure_seconds(decode, path),
        measure_seconds(lambda: all(frame.image.size for frame in bgmix.open_video(path))),
        measure_seconds(masks.extend, map(subtractor.apply, images)),
        measure_seconds(list, map(bgmix.find_blobs, masks)),
        measure_seconds(lambda: all(bgmix.watch(path, method=method))),
        *(_time_command(path, f"{command} --method {method}") for command in COMMANDS.values()),
    ]


def _time_command(path: Path, command: str) -> float:
    """Run a command in this process, and therefore without start-up."""
    name, *options = command.split()

    def run_command() -> None:
        try:
            main([name, str(path), *options])
        except SystemExit as exit_request:
            if exit_request.code:
                sys.exit(f"bgmix {command} failed on {path}")

    with (
        tempfile.TemporaryDirectory() as directory,
        contextlib.chdir(directory),
        contextlib.redirect_stdout(io.StringIO()),
    ):
        return measure_seconds(run_command)


def _format_number(value: float) -> str:
    if value < 1:
        return f"{value:.2f}"
    return f"{value:.1f}" if value < 10 else f"{value:.0f}"


if __name__ == "__main__":
    run_parts(__doc__, [measure_startup, measure_opencv, measure_scan, measure_growth, measure_calls])
