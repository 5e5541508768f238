"""Draw the sample clip, courtyard.mp4, and its true masks, courtyard-truth.mkv.

    python samples/make_sample.py [DIRECTORY]

Three seconds of an empty courtyard, with a tree in the wind and sensor noise. Then three people and a van cross it,
casting shadows, and one of the people waits for five seconds. In the true masks they are 255; their shadows are not.
"""

import sys
from dataclasses import dataclass
from pathlib import Path

import av
import cv2
import numpy as np

WIDTH, HEIGHT, RATE, SECONDS = 640, 360, 25, 15
SUPERSAMPLING = 2  # everything is drawn at twice the size and then shrunk, for soft edges
WALL_BOTTOM, CURB = 150, 286  # the rows where the paving begins and ends
SHADOW_GAINS = np.float32([0.70, 0.63, 0.60])  # what a shadow leaves of blue, green and red


class Layer:
    """A transparent BGRA layer, addressed in the clip's pixels."""

    def __init__(self):
        self.pixels = np.zeros((HEIGHT * SUPERSAMPLING, WIDTH * SUPERSAMPLING, 4), np.uint8)

    @staticmethod
    def _to_subpixels(points):
        return np.rint(np.multiply(points, SUPERSAMPLING)).astype(np.int32)

    def draw_polygon(self, points, color):
        cv2.fillPoly(self.pixels, [self._to_subpixels(points)], (*map(float, color), 255))

    def draw_box(self, x, y, width, height, color):
        self.draw_polygon([(x, y), (x + width, y), (x + width, y + height), (x, y + height)], color)

    def draw_line(self, points, thickness, color):
        thickness = max(1, round(thickness * SUPERSAMPLING))
        cv2.polylines(self.pixels, [self._to_subpixels(points)], False, (*map(float, color), 255), thickness)

    def draw_disc(self, x, y, radius, color):
        cv2.circle(
            self.pixels, self._to_subpixels((x, y)), round(radius * SUPERSAMPLING), (*map(float, color), 255), -1
        )

    def downsample(self):
        """Return the premultiplied color and the coverage, at the clip's size."""
        small = cv2.resize(self.pixels, (WIDTH, HEIGHT), interpolation=cv2.INTER_AREA).astype(np.float32)
        return small[..., :3], small[..., 3:] / 255

    def composite_over(self, image):
        color, coverage = self.downsample()
        return image * (1 - coverage) + color

    def compute_shadow(self, ground_y):
        """Return the coverage of this layer's shadow, for an object that stands on row `ground_y`."""
        projection = np.float32([[1, -0.75, 0.75 * ground_y], [0, -0.3, 1.3 * ground_y]])
        return cv2.GaussianBlur(cv2.warpAffine(self.downsample()[1], projection, (WIDTH, HEIGHT)), (0, 0), 1.2)[
            ..., None
        ]


def apply_shadow(image, shadow):
    return image * (1 - shadow * (1 - SHADOW_GAINS))


def create_noise_texture(rng, sigma):
    noise = cv2.GaussianBlur(rng.standard_normal((HEIGHT, WIDTH), np.float32), (0, 0), sigma)
    return (noise / noise.std())[..., None]


def draw_house(layer, rng):
    layer.draw_box(0, 0, WIDTH, WALL_BOTTOM, (150, 170, 190))
    for row, y in enumerate(range(0, WALL_BOTTOM, 6)):
        for x in range(-(row % 2) * 8, WIDTH, 16):
            layer.draw_box(x, y, 14.5, 4.5, np.multiply((92, 120, 182), rng.uniform(0.9, 1.1)))
    layer.draw_box(0, 50, WIDTH, 5, (186, 204, 216))
    layer.draw_box(0, WALL_BOTTOM - 14, WIDTH, 14, (150, 162, 170))
    for x in range(36, WIDTH, 88):
        for y in (-8, 72):
            if (x, y) == (300, 72):
                continue
            for shutter in (x - 13, x + 35):
                layer.draw_box(shutter, y, 12, 46, (104, 112, 62))
            layer.draw_box(x, y, 34, 46, (222, 230, 234))
            for column, row in np.ndindex(2, 3):
                glass = np.multiply((128, 98, 72), rng.uniform(0.85, 1.15) - 0.15 * row)
                layer.draw_box(x + 2.5 + 15.5 * column, y + 2.5 + 14.2 * row, 13.5, 12.4, glass)
            layer.draw_box(x - 3, y + 46, 40, 4, (186, 204, 216))
    for radius, color in ((27, (186, 204, 216)), (21, (44, 62, 96))):
        layer.draw_disc(317, 90, radius, color)
        layer.draw_box(317 - radius, 90, 2 * radius, WALL_BOTTOM - 90, color)
    layer.draw_line([(317, 70), (317, WALL_BOTTOM)], 1, (24, 34, 56))


def draw_ground(layer, rng):
    def project_to_ground(column, y):
        return WIDTH / 2 + column * (y + 130) / 280, y

    layer.draw_box(0, WALL_BOTTOM, WIDTH, CURB - WALL_BOTTOM, (138, 152, 162))
    rows = np.geomspace(WALL_BOTTOM + 30, CURB + 30, 14) - 30
    for row in range(len(rows) - 1):
        top, bottom = rows[row], rows[row + 1] - 1
        for left in range(-360 - 16 * (row % 2), 360, 32):
            corners = [(left, top), (left + 31, top), (left + 31, bottom), (left, bottom)]
            layer.draw_polygon(
                [project_to_ground(*c) for c in corners], np.multiply((168, 188, 202), rng.uniform(0.94, 1.06))
            )
    layer.draw_box(0, CURB, WIDTH, HEIGHT - CURB, (112, 108, 106))
    layer.draw_box(0, CURB, WIDTH, 4, (200, 206, 208))
    layer.draw_box(0, CURB + 4, WIDTH, 3, (132, 136, 140))
    for x in range(20, WIDTH, 110):
        layer.draw_box(x, 346, 56, 3, (206, 212, 214))


def draw_furniture(layer, rng):
    """A bench, a lamp and two tubs of flowers, all standing on row 170."""
    iron = (52, 50, 46)
    for x in (144, 200):
        layer.draw_line([(x, 170), (x, 142)], 2, iron)
    for y in (142, 147, 152, 158):
        layer.draw_box(138, y, 68, 3, (62, 104, 150))
    layer.draw_line([(64, 170), (64, 74)], 2.5, iron)
    layer.draw_polygon([(59, 74), (69, 74), (72, 58), (56, 58)], (196, 232, 240))
    layer.draw_polygon([(54, 58), (74, 58), (64, 50)], iron)
    for x in (268, 366):
        layer.draw_polygon([(x - 8, 170), (x + 8, 170), (x + 11, 154), (x - 11, 154)], (66, 98, 168))
        for dx, dy in rng.normal(0, (5.5, 3.5), (90, 2)):
            layer.draw_disc(
                x + dx, 147 + dy, 1.6, (120, 90, 226) if rng.random() < 0.25 else (52, rng.uniform(90, 140), 60)
            )


def draw_courtyard(rng):
    layer, furniture, trunk = Layer(), Layer(), Layer()
    draw_house(layer, rng)
    draw_ground(layer, rng)
    draw_furniture(furniture, rng)
    trunk.draw_polygon([(521, 176), (535, 176), (532, 96), (524, 96)], (50, 68, 88))
    for tip in ((494, 70), (530, 56), (566, 72)):
        trunk.draw_line([(528, 116), tip], 4, (50, 68, 88))
    image = layer.downsample()[0] * (1 + 0.02 * create_noise_texture(rng, 0.8) + 0.025 * create_noise_texture(rng, 14))
    image = apply_shadow(image, np.maximum(furniture.compute_shadow(170), trunk.compute_shadow(176)))
    return trunk.composite_over(furniture.composite_over(image))


class Crown:
    """The tree's leaves, in branches that each oscillate at their own frequency."""

    def __init__(self, rng):
        self.branches = []
        for _ in range(30):
            angle, distance = rng.uniform(0, 2 * np.pi), np.sqrt(rng.random())
            offsets = rng.normal(0, (9, 7), (70, 2))
            leaves = offsets + np.array([530 + 56 * distance * np.cos(angle), 64 + 36 * distance * np.sin(angle)])
            sunlit = np.clip(1 - offsets.sum(axis=1) / 50 + rng.normal(0, 0.1, 70), 0.5, 1.5)
            self.branches.append((leaves, np.outer(sunlit, (50, 124, 76)), rng.uniform(2.5, 5), rng.uniform(0, 7)))

    def draw(self, time):
        layer = Layer()
        for leaves, colors, frequency, phase in self.branches:
            swing = 1.2 * np.sin(1.9 * time) + 1.6 * np.sin(frequency * time + phase)
            for (x, y), color in zip(leaves, colors, strict=True):
                layer.draw_disc(x + swing, y + 0.3 * swing, 2.4, color)
        return layer


@dataclass
class Walker:
    times: tuple  # seconds at which the walker is at each of `positions`
    positions: tuple
    ground_y: int
    coat: tuple
    trousers: tuple
    skin: tuple
    hair: tuple

    def draw(self, time):
        x, next_x = np.interp([time, time + 0.25], self.times, self.positions)
        facing, unit = np.sign(self.positions[-1] - self.positions[0]), (self.ground_y + 130) / 440
        phase, stride = x / (13 * unit), min(1, abs(next_x - x) / 10)
        layer = Layer()

        def to_point(forward, height):
            return x + facing * forward * unit, self.ground_y - (height + 1.2 * stride * abs(np.cos(phase))) * unit

        def draw_limbs(side, brightness):
            swing, lift = side * stride * np.sin(phase), stride * max(0, side * np.cos(phase))
            ankle = 17 * swing - 4 * lift + 2 * side, 3 + 5 * lift
            leg = [to_point(0, 46), to_point(10 * swing + 5 * lift + side, 25), to_point(*ankle)]
            layer.draw_line(leg, 8 * unit, np.multiply(self.trousers, brightness))
            layer.draw_line([to_point(*ankle), to_point(ankle[0] + 6, ankle[1] - 1)], 5 * unit, (38, 36, 36))
            hand = to_point(3 - 14 * swing, 46)
            layer.draw_line(
                [to_point(0, 73), to_point(-1 - 8 * swing, 59), hand],
                6 * unit,
                np.multiply(self.coat, 0.8 * brightness),
            )
            layer.draw_disc(*hand, 3 * unit, self.skin)

        draw_limbs(-1, 0.75)
        layer.draw_line([to_point(0, 50), to_point(0.5, 70)], 17 * unit, self.coat)
        draw_limbs(1, 1)
        layer.draw_disc(*to_point(0.5, 87.5), 7 * unit, self.hair)
        layer.draw_disc(*to_point(3, 85), 5.4 * unit, self.skin)
        return layer


class Van:
    ground_y = 338

    def draw(self, time):
        x, layer = np.interp(time, (8.2, 13), (WIDTH + 10, -280)), Layer()

        def draw_part(color, *points):
            layer.draw_polygon([(x + offset, self.ground_y - height) for offset, height in points], color)

        draw_part((150, 132, 34), (0, 14), (1, 40), (8, 46), (180, 46), (180, 14))
        draw_part((218, 230, 234), (8, 46), (30, 78), (40, 83), (172, 83), (180, 75), (180, 46))
        draw_part((92, 72, 54), (19, 52), (35, 75), (64, 75), (64, 52))
        for left in (72, 108, 144):
            draw_part((92, 72, 54), (left, 52), (left, 75), (left + 29, 75), (left + 29, 52))
        draw_part((110, 94, 22), (67, 16), (67, 46), (68, 46), (68, 16))
        draw_part((60, 58, 58), (-3, 12), (-3, 18), (183, 18), (183, 12))
        draw_part((150, 226, 250), (0, 30), (1, 38), (7, 38), (7, 30))
        draw_part((40, 40, 200), (176, 28), (176, 40), (180, 40), (180, 28))
        for axle in (x + 36, x + 142):
            layer.draw_disc(axle, self.ground_y - 14, 14, (34, 32, 32))
            layer.draw_disc(axle, self.ground_y - 14, 7.5, (190, 190, 186))
            for spoke in np.arange(5) * 2 * np.pi / 5 + x / 14:
                layer.draw_disc(axle + 4.5 * np.cos(spoke), self.ground_y - 14 + 4.5 * np.sin(spoke), 1.2, (80, 80, 80))
        return layer


FAIR, BROWN = (150, 180, 226), (84, 116, 164)
OBJECTS = (  # the farthest first
    Walker((5, 16), (670, 60), 200, (60, 176, 226), (70, 56, 48), BROWN, (28, 26, 28)),
    Walker((3, 7.5, 12.5, 16), (-80, 240, 240, 480), 236, (52, 48, 190), (104, 70, 44), FAIR, (36, 60, 100)),
    Walker((8, 17), (-90, 690), 268, (128, 84, 48), (92, 98, 104), FAIR, (150, 152, 156)),
    Van(),
)


def generate_frames():
    """Yield each frame with its ground-truth mask."""
    rng = np.random.default_rng(4)
    courtyard, crown = draw_courtyard(rng), Crown(rng)
    for time in np.arange(SECONDS * RATE) / RATE:
        leaves, layers = crown.draw(time), [item.draw(time) for item in OBJECTS]
        shadows = [layer.compute_shadow(item.ground_y) for layer, item in zip(layers, OBJECTS, strict=True)]
        image = leaves.composite_over(apply_shadow(courtyard, np.max([leaves.compute_shadow(176), *shadows], axis=0)))
        is_foreground = np.zeros((HEIGHT, WIDTH), bool)
        for layer in layers:
            image = layer.composite_over(image)
            is_foreground |= layer.downsample()[1][..., 0] >= 0.5
        image += 2.5 * rng.standard_normal((HEIGHT, WIDTH, 1), np.float32)
        yield np.rint(image).clip(0, 255).astype(np.uint8), is_foreground.astype(np.uint8) * 255


def main(directory):
    with av.open(directory / "courtyard.mp4", "w") as clip, av.open(directory / "courtyard-truth.mkv", "w") as truth:
        size = {"width": WIDTH, "height": HEIGHT}
        options = {"crf": "22", "preset": "slow", "g": str(SECONDS * RATE)}  # one keyframe: a second would flicker
        clip_stream = clip.add_stream("libx264", RATE, options, pix_fmt="yuv420p", **size)
        truth_stream = truth.add_stream("ffv1", RATE, pix_fmt="gray", **size)
        for image, mask in generate_frames():
            clip.mux(clip_stream.encode(av.VideoFrame.from_ndarray(image, "bgr24")))
            truth.mux(truth_stream.encode(av.VideoFrame.from_ndarray(mask, "gray")))
        clip.mux(clip_stream.encode())
        truth.mux(truth_stream.encode())


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent)
