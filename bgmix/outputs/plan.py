"""Which files a run will write, validated before any work is done."""

import os
import re
from pathlib import Path

from bgmix.errors import SettingsError
from bgmix.outputs.destinations import Destination, check_destinations
from bgmix.outputs.event_log import create_event_destination
from bgmix.outputs.masks import create_mask_destination
from bgmix.outputs.stills import create_image_destination
from bgmix.outputs.tracks import create_track_destination
from bgmix.settings.outputs import OutputSettings
from bgmix.urls import redact_url
from bgmix.video import Source, list_local_paths
from bgmix.video.writer import CLIP_SUFFIXES, VIDEO_SUFFIXES, validate_video_path

_MAX_STEM_BYTES = 200  # file systems allow 255 for a whole name


def get_source_stem(source: Source) -> str:
    """Return the prefix of default output names: `hall` for hall.mp4, or for a directory hall/."""
    if source == "-":
        return "stdin"
    paths = list_local_paths(source) or [Path(redact_url(str(source)).replace(":", "-"))]
    path = Path(os.path.abspath(paths[0]))  # noqa: PTH100 (resolve would follow links)
    stem = (path.name if os.path.isdir(path) else path.stem) or "video"  # noqa: PTH112 (never raises)
    while len(os.fsencode(stem)) > _MAX_STEM_BYTES:
        stem = stem[:-1]
    return stem


def plan_outputs(outputs: OutputSettings, stem: str, inputs: list[Path]) -> dict[str, Destination]:
    """Return the destinations by option. Raises `SettingsError` if a name is invalid, repeated, or among `inputs`."""
    destinations = []
    if outputs.masks:
        destinations.append(create_mask_destination(outputs.masks))
    if outputs.overlay:
        validate_video_path(Path(outputs.overlay))
        destinations.append(Destination("overlay", Path(outputs.overlay)))
    if outputs.background:
        destinations.append(create_image_destination("background", outputs.background))
    if outputs.tracks:
        destinations.append(create_track_destination(outputs.tracks))
    if outputs.heatmap:
        destinations.append(create_image_destination("heatmap", outputs.heatmap))
    if outputs.events and outputs.events != "-":
        destinations.append(create_event_destination(outputs.events))
    if outputs.clips:
        if outputs.clips.lower().endswith(VIDEO_SUFFIXES) and not Path(outputs.clips).is_dir():
            raise SettingsError(f"--clips names a directory with a video for each event, not a file: {outputs.clips}")
        destinations.append(Destination("clips", Path(outputs.clips), re.escape(stem) + r"-event-\d{3,}\.(mp4|jpg)"))
    if outputs.concat:
        validate_video_path(Path(outputs.concat), CLIP_SUFFIXES)
        destinations.append(Destination("concat", Path(outputs.concat)))
    if outputs.model:
        destinations.append(Destination("model", Path(outputs.model)))
    check_destinations(destinations, inputs, overwrite=True)  # OutputFiles checks for existing files, under its locks
    return {destination.option: destination for destination in destinations}
