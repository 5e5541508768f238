"""A batch's outputs: those of a run, each given as the suffix that follows NAME- for every recording."""

from dataclasses import dataclass

from bgmix.settings.declare import setting
from bgmix.settings.outputs import OutputSettings

OUTPUT_OPTIONS = ("masks", "overlay", "background", "events", "clips", "concat", "tracks", "heatmap")
SINGLE_RUN_OPTIONS = (
    "show",
    "model",
    "on_status",
    "audio",
    "max_storage",
    "max_age",
    "capture_size",
    "ca_file",
    "insecure",
)


@dataclass(frozen=True, kw_only=True)
class BatchOutputs(OutputSettings):
    masks: str | None = setting(
        None, "Lossless masks: masks.mkv gives NAME-masks.mkv; masks/ gives a directory of PNGs.", metavar="SUFFIX"
    )
    overlay: str | None = setting(None, "The video with motion drawn in, such as overlay.mp4.", metavar="SUFFIX")
    background: str | None = setting(None, "The empty scene at the end, such as background.png.", metavar="SUFFIX")
    events: str | None = setting(None, "Each recording's events: events.csv or events.jsonl.", metavar="SUFFIX")
    clips: str | None = setting(
        None, "A directory with an MP4 and a thumbnail for each event, such as clips.", metavar="SUFFIX"
    )
    tracks: str | None = setting(
        None, "A row for each object in each frame: tracks.csv, .jsonl, or .txt for MOTChallenge.", metavar="SUFFIX"
    )
    heatmap: str | None = setting(None, "Where objects spent their time, such as heatmap.png.", metavar="SUFFIX")
    concat: str | None = setting(None, "Each recording's events as one video, such as motion.mp4.", metavar="SUFFIX")
    overwrite: bool = setting(False, "Redo finished recordings, and replace files that no batch wrote.")
