"""Tracking: accuracy beside ByteTrack on the same masks, its cost in a run, and its cost with many objects.

python -m benchmarks.tracking [DATA_DIRECTORY] [--only PART]

The accuracy part needs `pip install trackers trackeval`, and MOTChallenge ground truth in DATA_DIRECTORY/tracks, named
as the videos in DATA_DIRECTORY/videos are. It times nothing.
"""

import sys
import time

import numpy as np

import bgmix
from benchmarks.harness import list_recordings, run_parts
from bgmix.motion import MotionAnalyzer
from bgmix.settings.events import EventSettings

_COST_SECONDS = 15
_OBJECT_COUNTS = (10, 100, 1000, 5000)


def score_tracks(truth, rows):
    """Return HOTA and IDF1. Each argument has rows of frame (from 1), id, x, y, width and height."""
    from trackeval.datasets._base_dataset import _BaseDataset
    from trackeval.metrics import HOTA, Identity

    frame_numbers = range(1, int(truth[:, 0].max()) + 1)
    data = {"num_timesteps": len(frame_numbers)}
    boxes = []
    for name, table in (("gt", truth), ("tracker", rows)):
        unique_ids, ids = np.unique(table[:, 1], return_inverse=True)
        data[f"{name}_ids"] = [ids[table[:, 0] == number] for number in frame_numbers]
        data[f"num_{name}_ids"] = len(unique_ids)
        data[f"num_{name}_dets"] = len(table)
        boxes.append([table[table[:, 0] == number, 2:6] for number in frame_numbers])
    data["similarity_scores"] = [_BaseDataset._calculate_box_ious(*pair) for pair in zip(*boxes, strict=True)]
    return HOTA().eval_sequence(data)["HOTA"].mean(), Identity({"PRINT_CONFIG": False}).eval_sequence(data)["IDF1"]


def create_bytetrack(fps):
    """Return a function from one frame's blobs to (id, x, y, width, height) rows."""
    import supervision as sv
    from trackers import ByteTrackTracker

    tracker = ByteTrackTracker(frame_rate=fps)

    def track_blobs(blobs):
        boxes = np.reshape([blob.box for blob in blobs], (-1, 4)).astype(float)
        detections = tracker.update(sv.Detections(sv.xywh_to_xyxy(boxes), confidence=np.ones(len(boxes))))
        pairs = zip(detections.tracker_id, sv.xyxy_to_xywh(detections.xyxy), strict=True)
        return [(track_id, *box) for track_id, box in pairs if track_id >= 0]

    return track_blobs


def measure_accuracy(arguments):
    if not arguments.data:
        print("no data directory was given, so accuracy is left out", file=sys.stderr)
        return
    yield "Video", "People", "ByteTrack: HOTA", "IDF1", "Ids", "bgmix: HOTA", "IDF1", "Ids"
    for truth_path in sorted(arguments.data.glob("tracks/*.txt")):
        truth = np.loadtxt(truth_path, delimiter=",")
        truth = truth[truth[:, 6] != 0]
        (video_path,) = arguments.data.glob(f"videos/{truth_path.stem}.*")
        for label, settings in (("", {}), (", `--train all`", {"train": "all"})):
            watcher = bgmix.watch(video_path, method=arguments.method, **settings)
            track_blobs = create_bytetrack(watcher.video.rate)
            bytetrack_rows = []
            bgmix_rows = []
            for result in watcher:
                bytetrack_rows += [(result.frame.index + 1, *row) for row in track_blobs(result.blobs)]
                bgmix_rows += [(result.frame.index + 1, track.id, *track.box) for track in result.tracks]
            cells = [truth_path.stem + label, str(len(np.unique(truth[:, 1])))]
            for rows in map(np.array, (bytetrack_rows, bgmix_rows)):
                cells += [*(f"{score:.2f}" for score in score_tracks(truth, rows)), str(len(np.unique(rows[:, 1])))]
            yield cells


def measure_cost(arguments):
    yield "Video", "Decoding and model, CPU ms a frame", "Blobs alone", "With tracks, events and counts", "Added"
    settings = EventSettings(line="0,60% 100%,60%", zone="25%,25%,50%,50%")
    for path in list_recordings(arguments.data):
        subtractor = bgmix.Subtractor(arguments.method, threads=1)
        with bgmix.open_video(path, threads=1, end=_COST_SECONDS) as video:
            analyzer = MotionAnalyzer(settings, (video.width, video.height), video.source_size, video.rate)
            seconds = np.zeros(3)
            last_time = time.process_time()
            for frame in video:
                mask = subtractor.apply(frame.image)
                mask_time = time.process_time()
                # Each step takes every other frame first, since the second finds the mask in the processor's cache.
                steps = [
                    (1, bgmix.find_blobs, settings.min_event_size * mask.size),
                    (2, analyzer.update, frame.time),
                ]
                seconds[0] += mask_time - last_time
                last_time = mask_time
                for index, function, argument in steps[:: 1 if frame.index % 2 else -1]:
                    function(mask, argument)
                    end_time = time.process_time()
                    seconds[index] += end_time - last_time
                    last_time = end_time
        model_ms, blob_ms, total_ms = 1000 * seconds / subtractor.frames_seen
        added_fraction = (total_ms - blob_ms) / (model_ms + blob_ms)
        yield path.stem, f"{model_ms:.2f}", f"{blob_ms:.2f}", f"{total_ms:.2f}", f"**{added_fraction:.1%}**"


def measure_scaling(arguments):
    """Objects of 5x5 pixels drift and diffuse over a 1080p mask."""
    yield "Objects", "`Tracker.update`, CPU ms a frame", "Microseconds an object"
    rng = np.random.default_rng(0)
    for count in _OBJECT_COUNTS:
        tracker = bgmix.Tracker(fps=25)
        positions = rng.uniform(0, (1075, 1915), (count, 2))
        durations = []
        for _ in range(100):
            positions = (positions + rng.normal(0.4, 0.4, positions.shape)) % (1075, 1915)
            rows, columns = positions.astype(int).T
            mask = np.zeros((1080, 1920), np.uint8)
            for row_offset, column_offset in np.ndindex(5, 5):
                mask[rows + row_offset, columns + column_offset] = 255
            start_time = time.process_time()
            tracker.update(mask)
            durations.append(time.process_time() - start_time)
        seconds = np.mean(durations[50:])
        yield f"{count:,}", f"{1e3 * seconds:.2f}", f"{1e6 * seconds / count:.1f}"


if __name__ == "__main__":
    run_parts(__doc__, [measure_accuracy, measure_cost, measure_scaling])
