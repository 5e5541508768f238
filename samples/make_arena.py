"""Draw the sample clip arena.mp4: a mouse that rests, explores an open field, and rests again.

python samples/make_arena.py [DIRECTORY]
"""

import sys
from pathlib import Path

import av
import cv2
import numpy as np

WIDTH, HEIGHT, RATE, SECONDS = 480, 360, 25, 14
# Seconds, x and y of the center of the body. The mouse is in view from the first frame.
KEYFRAMES = (
    *((0, 90, 280), (2, 90, 280), (3.5, 80, 80), (5.5, 390, 70), (7, 396, 76)),
    *((8, 250, 180), (9, 390, 290), (11, 170, 290), (12, 230, 200), (14, 230, 200)),
)


def compute_positions():
    """Return the x and y of the body's center in each frame, with rounded turns."""
    key_times, xs, ys = np.transpose(KEYFRAMES)
    times = np.arange(SECONDS * RATE) / RATE
    positions = np.column_stack([np.interp(times, key_times, xs), np.interp(times, key_times, ys)])
    return cv2.GaussianBlur(positions, (1, 0), sigmaX=1, sigmaY=4, borderType=cv2.BORDER_REPLICATE)


def draw_arena(rng):
    arena = np.full((HEIGHT, WIDTH, 3), (96, 100, 104), np.float32)
    cv2.rectangle(arena, (20, 14), (WIDTH - 20, HEIGHT - 14), (168, 174, 178), cv2.FILLED)
    cv2.rectangle(arena, (40, 32), (WIDTH - 40, HEIGHT - 32), (196, 208, 214), cv2.FILLED)
    return arena + 30 * cv2.GaussianBlur(rng.standard_normal((HEIGHT, WIDTH), np.float32), (0, 0), 3)[..., None]


def draw_mouse(image, position, heading):
    def to_point(forward, sideways=0):
        offset = (forward + 1j * sideways) * np.exp(1j * heading)
        return round(position[0] + offset.real), round(position[1] + offset.imag)

    for side in (-7, 7):
        cv2.circle(image, to_point(12, side), 4, (96, 92, 124), cv2.FILLED, cv2.LINE_AA)
    for forward, axes in ((-3, (20, 12)), (14, (10, 6))):
        cv2.ellipse(image, to_point(forward), axes, np.degrees(heading), 0, 360, (52, 58, 70), cv2.FILLED, cv2.LINE_AA)


def generate_frames():
    rng = np.random.default_rng(0)
    arena = draw_arena(rng)
    positions = compute_positions()
    heading = -np.pi / 2
    for position, (step_x, step_y) in zip(positions, np.gradient(positions, axis=0), strict=True):
        if np.hypot(step_x, step_y) > 0.5:
            heading = np.arctan2(step_y, step_x)
        image = (arena + rng.standard_normal((HEIGHT, WIDTH, 1), np.float32)).clip(0, 255).astype(np.uint8)
        draw_mouse(image, position, heading)
        yield image


def main(directory):
    with av.open(directory / "arena.mp4", "w") as container:
        options = {"crf": "22", "preset": "slow", "g": str(SECONDS * RATE)}
        stream = container.add_stream("libx264", RATE, options, width=WIDTH, height=HEIGHT, pix_fmt="yuv420p")
        for image in generate_frames():
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, "bgr24")))
        container.mux(stream.encode())


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent)
