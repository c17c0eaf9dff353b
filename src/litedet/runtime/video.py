"""Video files and cameras: as many frames out as in, at the same rate."""

import itertools
import logging
import math
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

import cv2
import numpy as np

from litedet.core.console import track
from litedet.core.detections import Detections
from litedet.core.errors import LitedetError
from litedet.core.files import atomic, refuse_overwrite, require_file
from litedet.runtime.detector import Detector
from litedet.runtime.draw import draw_detections
from litedet.runtime.images import MAX_PIXELS, prefetch
from litedet.runtime.results import as_json_line

log = logging.getLogger(__name__)

CODECS = {".mp4": "mp4v", ".m4v": "mp4v", ".mov": "mp4v", ".mkv": "mp4v", ".avi": "MJPG"}
VIDEO_SUFFIXES = (*CODECS, ".webm", ".mpg", ".mpeg", ".ts", ".wmv", ".flv")
_UNKNOWN_RATE = 30.0


def predict_video(
    detector: Detector, source: Path | int, folder: Path, draw: bool, most_frames: int | None
) -> tuple[int, int]:
    """Write the drawn video and its detections as JSON Lines; return the counts of frames and boxes.

    A camera, given by its number, runs until Ctrl-C or `most_frames`.
    """
    name = Path(f"camera{source}.mp4" if isinstance(source, int) else source.name)
    video = folder / (name if name.suffix.lower() in CODECS else name.with_suffix(".mp4"))
    results = video.with_suffix(".jsonl")
    if isinstance(source, Path):
        require_file(source)
        refuse_overwrite([video, results], [source])
    with ExitStack() as stack:
        capture = cv2.VideoCapture(source if isinstance(source, int) else str(source.absolute()))
        stack.callback(capture.release)
        frames = itertools.islice(_frames(capture, source), most_frames)
        first, rate = next(frames), capture.get(cv2.CAP_PROP_FPS)
        rate = rate if math.isfinite(rate) and rate > 0 else _UNKNOWN_RATE
        stated = int(capture.get(cv2.CAP_PROP_FRAME_COUNT))
        lines = stack.enter_context(stack.enter_context(atomic(results)).open("w", encoding="utf-8"))
        writer = stack.enter_context(_Writer(stack.enter_context(atomic(video)), video, rate, first)) if draw else None
        count = boxes = 0
        crew = detector.crew(min(stated, most_frames or stated))

        def work(frame: np.ndarray) -> tuple[np.ndarray, Detections]:
            (found,) = crew.batch([frame])
            return draw_detections(frame, found, detector.classes) if draw else frame, found

        detected = prefetch(work, itertools.chain([first], frames), crew.workers)
        with suppress(*[KeyboardInterrupt] * isinstance(source, int)):
            for picture, found in track(detected, "Detecting", stated if stated > 0 else None):
                if writer:
                    writer.write(picture)
                lines.write(as_json_line(found, detector.classes, frame=count, seconds=round(count / rate, 4)))
                count, boxes = count + 1, boxes + len(found)
    if count < min(stated - 1, most_frames or stated):
        log.warning("%s: states %d frames, but only %d could be read", source, stated, count)
    return count, boxes


def _frames(capture: cv2.VideoCapture, source: Path | int) -> Iterator[np.ndarray]:
    if capture.get(cv2.CAP_PROP_FRAME_WIDTH) * capture.get(cv2.CAP_PROP_FRAME_HEIGHT) > MAX_PIXELS:
        raise LitedetError(f"{source}: its frames are over the limit of {MAX_PIXELS:,} pixels")
    readable, frame = capture.read()
    if not readable:
        raise LitedetError(
            f"camera {source}: gives no frames" if isinstance(source, int) else f"{source}: not a readable video"
        )
    while readable:
        yield frame
        readable, frame = capture.read()


class _Writer:
    """OpenCV's writer reports no failure, such as a full disk, so the file is read back."""

    def __init__(self, scratch: Path, video: Path, rate: float, like: np.ndarray) -> None:
        self._scratch, self._video, self._count = str(scratch.absolute()), video, 0
        codec = cv2.VideoWriter.fourcc(*CODECS[video.suffix.lower()])
        self._writer = cv2.VideoWriter(self._scratch, codec, rate, (like.shape[1], like.shape[0]))

    def __enter__(self) -> "_Writer":
        return self

    def write(self, frame: np.ndarray) -> None:
        self._writer.write(frame)
        self._count += 1

    def __exit__(self, failure: type | None, *_: object) -> None:
        self._writer.release()
        if failure is None and cv2.VideoCapture(self._scratch).get(cv2.CAP_PROP_FRAME_COUNT) < 0.99 * self._count:
            raise LitedetError(f"{self._video}: cannot be written whole; is the disk full?")
