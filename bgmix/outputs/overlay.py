"""Rendering of a result over its frame."""

import math
from collections import deque
from datetime import datetime

import numpy as np

from bgmix.formatting import format_timecode
from bgmix.motion import Box
from bgmix.motion.counting import LineCount, ZoneCount
from bgmix.opencv import cv2
from bgmix.outputs.drawing import GREEN, WHITE, draw_box, draw_label, get_line_width
from bgmix.pipeline import Result
from bgmix.video.viewing import Viewer

_YELLOW = (0, 220, 255)
_CYAN = (255, 230, 0)
_MAGENTA = (255, 130, 255)
_HALF_RED = np.array([[0.5, 0, 0, 0], [0, 0.5, 0, 0], [0, 0, 0.5, 127]], np.float32)
_TRAIL_SECONDS = 3.0
_TRAIL_STEP_SECONDS = 0.1
_MAX_LABELED_TRACKS = 100  # more ids would hide the frame


class Painter:
    """Draws foreground in red, tracks with their ids and trails, lines, zones, and hatching outside the regions.

    Tracks are green during an event, and white otherwise.
    """

    def __init__(self, region_mask: np.ndarray | None) -> None:
        self._viewer = Viewer()
        self._hatching = None if region_mask is None else _create_hatching(region_mask)
        self._trails: dict[int, deque[tuple[float, int, int]]] = {}
        self._zone_contours: dict[str, list[np.ndarray]] = {}

    def __call__(self, result: Result) -> np.ndarray:
        image = self._viewer(result.frame.image).copy()
        _tint_foreground(image, result.mask)
        if self._hatching:
            cv2.copyTo(*self._hatching, image)
        self._update_trails(result)
        self._draw_tracks(image, result)
        for zone in result.counts.zones:
            self._draw_zone(image, zone)
        for line in result.counts.lines:
            _draw_line(image, line)
        draw_label(image, _format_caption(result), (0, len(image)))
        return image

    def _update_trails(self, result: Result) -> None:
        time = result.frame.time
        for track in result.tracks:
            trail = self._trails.setdefault(track.id, deque())
            if not trail or time - trail[-1][0] >= _TRAIL_STEP_SECONDS:
                trail.append((time, int(track.box.center[0]), int(track.box.center[1])))
        for track_id, trail in list(self._trails.items()):
            while trail and trail[0][0] < time - _TRAIL_SECONDS:
                trail.popleft()
            if not trail:
                del self._trails[track_id]

    def _draw_tracks(self, image: np.ndarray, result: Result) -> None:
        color = GREEN if result.event else WHITE
        line_width = get_line_width(image)
        trails = [
            np.array([*(point[1:] for point in self._trails[track.id]), track.box.center], np.int32)
            for track in result.tracks
        ]
        cv2.polylines(image, trails, False, color, line_width)
        for track in result.tracks:
            draw_box(image, track.box, color)
            if len(result.tracks) <= _MAX_LABELED_TRACKS:
                draw_label(image, str(track.id), (track.box.x - line_width, track.box.y), color)

    def _draw_zone(self, image: np.ndarray, zone: ZoneCount) -> None:
        if zone.name not in self._zone_contours:
            contours, _ = cv2.findContours(
                zone.mask.astype(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE, offset=zone.box[:2]
            )
            self._zone_contours[zone.name] = list(contours)
        cv2.polylines(image, self._zone_contours[zone.name], True, _MAGENTA, get_line_width(image))
        draw_label(image, f"{zone.name}: {zone.entries} in, {zone.dwell_seconds:.1f} s", zone.box[:2], _MAGENTA)


def _create_hatching(region_mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return an image of the hatching's color, and the mask of its lines."""
    rows, columns = np.ogrid[: region_mask.shape[0], : region_mask.shape[1]]
    width = 1 + len(region_mask) // 700
    is_near_region = cv2.dilate(region_mask, np.ones((2 * width + 1, 2 * width + 1), np.uint8)) > 0
    is_line = (region_mask == 0) & (is_near_region | ((rows + columns) % (12 * width) == 0))
    return np.full((*region_mask.shape, 3), _YELLOW, np.uint8), is_line.view(np.uint8)


def _tint_foreground(image: np.ndarray, mask: np.ndarray) -> None:
    bounding_box = Box(*cv2.boundingRect(mask))
    if bounding_box.width:
        crop = bounding_box.crop(image)
        is_foreground = bounding_box.crop(mask) == 255
        cv2.copyTo(cv2.transform(crop, _HALF_RED), is_foreground.view(np.uint8), crop)


def _draw_line(image: np.ndarray, line: LineCount) -> None:
    """Draw the line, an arrow in its forward direction, and its counts."""
    line_width = get_line_width(image)
    frame_box = 0, 0, image.shape[1], image.shape[0]
    _, start, end = cv2.clipLine(frame_box, _round_point(*line.start), _round_point(*line.end))
    cv2.line(image, start, end, _CYAN, line_width)
    x = (start[0] + end[0]) / 2
    y = (start[1] + end[1]) / 2
    arrow_scale = min(image.shape[:2]) / 16 / math.dist(line.start, line.end)
    tip = _round_point(x - arrow_scale * (line.end[1] - line.start[1]), y + arrow_scale * (line.end[0] - line.start[0]))
    cv2.arrowedLine(image, _round_point(x, y), tip, _CYAN, line_width, tipLength=0.35)
    draw_label(image, f"{line.name}: {line.forward} forward, {line.backward} backward", (start[0], start[1]), _CYAN)


def _round_point(x: float, y: float) -> tuple[int, int]:
    return round(x), round(y)


def _format_caption(result: Result) -> str:
    clock = result.frame.clock
    text = format_timecode(result.frame.time) if clock is None else f"{datetime.fromtimestamp(clock):%Y-%m-%d %H:%M:%S}"
    if result.event:
        text += f"  event {result.event.number}"
    if result.scene_changed:
        text += "  scene change"
    return text
