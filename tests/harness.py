"""Small video files for tests, and `bgmix run` as a function."""

import contextlib
import io
import json
import resource
import subprocess
import sys
import time
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np

from bgmix.cli import main

_LAYOUTS = {(2, "uint8"): "gray", (2, "uint16"): "gray16le", (3, "uint8"): "bgr24", (3, "uint16"): "bgr48le"}
_OPTIONS = {"libx264": {"crf": "12", "preset": "veryfast", "g": "25"}, "mjpeg": {"qmin": "2", "qmax": "2"}}


def write_video(path, frames, codec="libx264", pixels="yuv420p", rate=25, times=None, rotation=0, aspect=1, **muxer):
    """Encode with PyAV alone, so that test inputs are independent of bgmix's writer."""
    with av.open(f"file:{path}", "w", container_options=muxer) as container:
        stream = container.add_stream(codec, rate, _OPTIONS.get(codec))
        context = stream.codec_context
        (context.height, context.width), context.pix_fmt, context.thread_count = frames[0].shape[:2], pixels, 1
        tick = context.time_base = Fraction(1, 1000) if times else 1 / Fraction(rate)
        context.sample_aspect_ratio = Fraction(aspect)
        if rotation:
            stream.set_display_rotation(rotation)
        for index, image in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(image), _LAYOUTS[image.ndim, image.dtype.name])
            frame.pts, frame.time_base = round(times[index] * 1000) if times else index, tick
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def read_video(path, layout="gray"):
    """Return the video's images and their timestamps."""
    with av.open(f"file:{path}") as container:
        frames = list(container.decode(video=0))
    return [frame.to_ndarray(format=layout) for frame in frames], [frame.time for frame in frames]


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def summary(self):
        assert self.status == 0, self.err
        return json.loads(self.out)

    def is_one_line(self, status, *words):
        return self.status == status and self.err.count("\n") == 1 and all(word in self.err for word in words)


def run_bgmix(*arguments):
    """Run the command in this process."""
    out, err = io.StringIO(), io.StringIO()
    try:
        with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
            main([str(argument) for argument in arguments])
    except SystemExit as exit_request:
        lines = [line for line in err.getvalue().splitlines(keepends=True) if "compiling" not in line]
        return Outcome(exit_request.code, out.getvalue(), "".join(lines))


@contextlib.contextmanager
def start_bgmix_process(*arguments, **options):
    """Run the command in a subprocess, which is killed when the block exits."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-m", "bgmix", *map(str, arguments)], **(pipes | options)) as process:
        try:
            yield process
        finally:
            process.kill()


def read_files():
    """Return the contents of all files under the current directory, by relative path."""
    return {str(path): path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@contextlib.contextmanager
def limit_file_size(max_bytes):
    """Simulate a full disk: no file may grow past `max_bytes`."""
    previous_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, previous_limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, previous_limits)


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"the condition was still false after {seconds} s"
        time.sleep(0.02)
