"""Videos for the whole-job benchmarks, generated once and cached, and functions that time a command on them."""

import argparse
import compileall
import math
import resource
import subprocess
import sys
import time
from itertools import islice
from pathlib import Path

import av
import cv2
import numpy as np

import bgmix
from bgmix.settings.model import ModelSettings

SAMPLE = Path(__file__).parents[1] / "samples" / "courtyard.mp4"
CACHE = Path(__file__).with_name(".clips_cache")
SIZES = {"160x120": (160, 120), "720p": (1280, 720), "1080p": (1920, 1080), "4K": (3840, 2160)}
FRAME_COUNTS = {"160x120": 250, "720p": 100, "1080p": 50, "4K": 16}
# Gray is stored raw, as thermal and industrial cameras deliver it; a lossless codec's time would hide bgmix's.
_FORMATS = {
    "color": ("mp4", "libx264", "yuv420p"),
    "10-bit color": ("mp4", "libx264", "yuv420p10le"),
    "gray": ("nut", "rawvideo", "gray"),
    "16-bit gray": ("nut", "rawvideo", "gray16le"),
}
_FIRST_BUSY_FRAME = 100


def generate_video(size: str, frame_count: int, format_name: str = "color", rate: int = 25) -> Path:
    """Return the sample's busy part at another size, with new sensor noise."""
    suffix, codec, pixel_format = _FORMATS[format_name]

    def write_video(path: Path) -> None:
        cv2.setRNGSeed(0)
        with av.open(path, "w") as output, bgmix.open_video(SAMPLE) as sample:
            stream = output.add_stream(codec, rate, {"preset": "veryfast", "g": "50"} if codec == "libx264" else {})
            context = stream.codec_context
            context.width, context.height = SIZES[size]
            context.pix_fmt = pixel_format
            for frame in islice(sample, _FIRST_BUSY_FRAME, _FIRST_BUSY_FRAME + frame_count):
                image = cv2.resize(frame.image, SIZES[size])
                image = cv2.add(image, cv2.randu(np.empty_like(image), (0, 0, 0), (6, 6, 6)))
                output.mux(stream.encode(av.VideoFrame.from_ndarray(image, "bgr24")))
            output.mux(stream.encode())

    return get_cached_file(f"{size}-{format_name.replace(' ', '-')}-{frame_count}-at-{rate}.{suffix}", write_video)


def repeat_video(source: Path, repeat_count: int) -> Path:
    """Return a video with the packets of `source`, `repeat_count` times over."""

    def write_video(path: Path) -> None:
        with av.open(path, "w") as output:
            for index in range(repeat_count):
                with av.open(source) as container:
                    video = container.streams.video[0]
                    stream = output.streams[0] if index else output.add_stream_from_template(video)
                    for packet in container.demux(video):
                        if packet.size:
                            packet.pts += index * video.duration
                            packet.dts += index * video.duration
                            packet.stream = stream
                            output.mux(packet)

    return get_cached_file(f"{source.stem}-x{repeat_count}.mp4", write_video)


def get_cached_file(name: str, write_file) -> Path:
    path = CACHE / name
    if not path.exists():
        CACHE.mkdir(exist_ok=True)
        temporary_path = CACHE / f"incomplete-{name}"
        write_file(temporary_path)
        temporary_path.rename(path)
    return path


def list_recordings(data: Path | None, min_seconds: float = 0) -> list[Path]:
    """Return the 720p and 1080p MP4s in `data`/videos, or generated ones, repeated to last `min_seconds`."""
    paths = sorted(data.glob("videos/*.mp4")) if data else [generate_video(size, 250) for size in ("720p", "1080p")]
    recordings = []
    for path in paths:
        with bgmix.open_video(path) as video:
            if video.height in (720, 1080):
                repeat_count = math.ceil(min_seconds * video.rate / video.frame_count)
                recordings.append((video.height, repeat_video(path, repeat_count) if repeat_count > 1 else path))
    return [path for _, path in sorted(recordings)]


def decode(path: Path, thread_count: int = 0) -> int:
    """Decode without any conversion, by default on every core, and return the frame count."""
    with av.open(path) as container:
        context = container.streams.video[0].codec_context
        context.thread_type = "AUTO"
        context.thread_count = thread_count
        return sum(1 for _ in container.decode(video=0))


def measure_seconds(function, *arguments, **keywords) -> float:
    start_time = time.perf_counter()
    function(*arguments, **keywords)
    return time.perf_counter() - start_time


def measure_cpu_seconds(function, *arguments, **keywords) -> float:
    """Return the user and system time of all threads and child processes."""

    def get_cpu_seconds() -> float:
        children = resource.getrusage(resource.RUSAGE_CHILDREN)
        return time.process_time() + children.ru_utime + children.ru_stime

    start_seconds = get_cpu_seconds()
    function(*arguments, **keywords)
    return get_cpu_seconds() - start_seconds


def run_python(*arguments, **options) -> str:
    """Run Python in a new process, and return its standard output."""
    process = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, **options)
    if process.returncode:
        sys.exit(process.stderr)
    return process.stdout


def fill_caches(method: str = ModelSettings.method) -> None:
    """Compile the kernels, and the bytecode that an installed package has even under PYTHONDONTWRITEBYTECODE."""
    compileall.compile_dir(Path(bgmix.__file__).parent, quiet=2)
    list(bgmix.watch(SAMPLE, method=method, end=5))


def run_parts(description: str, parts: list) -> None:
    """Print a table for each part: a function of the parsed arguments that yields a header and then rows.

    `--only` takes a part's name without the prefix `measure_`.
    """
    parts_by_name = {part.__name__.removeprefix("measure_"): part for part in parts}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", nargs="?", type=Path, help="a directory with videos/; by default, videos are generated")
    parser.add_argument("--only", choices=parts_by_name, action="append")
    parser.add_argument("--method", default=ModelSettings.method)
    parser.add_argument("--seconds", type=float, default=60, help="the minimum duration of a recording")
    parser.add_argument("--size", choices=SIZES, action="append", help="only this frame size")
    arguments = parser.parse_args()
    fill_caches(arguments.method)
    for name in arguments.only or parts_by_name:
        for index, row in enumerate(parts_by_name[name](arguments)):
            print("| " + " | ".join(row) + " |", flush=True)
            if index == 0:
                print("|---" * len(row) + "|")
        print()
