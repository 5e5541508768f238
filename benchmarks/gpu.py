"""On a real GPU: agreement with the CPU, then frames per second at 1080p."""

import sys
import time
from pathlib import Path

import cv2
import numpy as np
from numba import cuda

import bgmix
from bgmix.model.pixel_formats import encode_yuv

SAMPLE = Path(__file__).parents[1] / "samples" / "courtyard.mp4"
MIN_AGREEMENT = 0.999


class DeviceFrame:
    """A frame on the GPU. Numba rebuilds an array's interface at every access, which would be timed as well."""

    def __init__(self, frame):
        self._array = cuda.to_device(frame)
        self.__cuda_array_interface__ = self._array.__cuda_array_interface__


def read_frames(start=50, end=250):
    capture = cv2.VideoCapture(str(SAMPLE))
    frames = [capture.read()[1] for _ in range(end)]
    return [cv2.resize(frame, (1920, 1080)) for frame in frames[start:]]


def measure_frame_rate(subtractor, frames, repeat_count=5):
    for frame in frames:  # compiles, and takes the model past its warm-up
        subtractor.apply(frame)
    cuda.synchronize()
    start_time = time.perf_counter()
    for frame in frames * repeat_count:
        subtractor.apply(frame)
    cuda.synchronize()
    return repeat_count * len(frames) / (time.perf_counter() - start_time)


def main():
    try:
        bgmix.Subtractor(device="cuda")
    except bgmix.DeviceError as error:
        sys.exit(str(error))
    frames = read_frames()
    page_locked = cuda.pinned_array((len(frames), *frames[0].shape), np.uint8)
    page_locked[:] = frames
    input_sets = [DeviceFrame(frame) for frame in frames], list(page_locked), frames
    nv12_frames = [encode_yuv(frame, "nv12") for frame in frames]
    agreements = []
    print(f"| {cuda.get_current_device().name} | As on the CPU | Device | Page-locked host | Host | Host, NV12 | CPU |")
    print("|---|---|---|---|---|---|---|")
    for method in ("robust", "classic"):
        on_cpu = bgmix.Subtractor(method)
        on_gpu = bgmix.Subtractor(method, device="cuda")
        agreements.append(np.mean([np.mean(on_cpu.apply(frame) == on_gpu.apply(frame)) for frame in frames]))
        rates = [measure_frame_rate(bgmix.Subtractor(method, device="cuda"), inputs) for inputs in input_sets]
        rates.append(measure_frame_rate(bgmix.Subtractor(method, device="cuda", pixel_format="nv12"), nv12_frames))
        rates.append(measure_frame_rate(on_cpu, frames))
        print(f"| {method} | {agreements[-1]:.4%} |", *(f"{rate:,.0f} |" for rate in rates))
    if min(agreements) < MIN_AGREEMENT:
        sys.exit(f"the GPU's masks equal the CPU's on {min(agreements):.2%} of pixels; expected {MIN_AGREEMENT:.1%}")


if __name__ == "__main__":
    main()
