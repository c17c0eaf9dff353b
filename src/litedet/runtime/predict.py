"""Running a detector over image files, a video or a camera, and saving what it finds."""

import itertools
import logging
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from litedet.core.console import track
from litedet.core.detections import Detections
from litedet.core.errors import LitedetError
from litedet.core.files import atomic, refuse_overwrite, write_text
from litedet.core.manifest import Size
from litedet.runtime.detector import Detector
from litedet.runtime.draw import draw_detections
from litedet.runtime.images import batched, find_images, prefetch, read_reduced, write_image
from litedet.runtime.results import as_json_line, as_lines, class_name
from litedet.runtime.video import VIDEO_SUFFIXES, predict_video

log = logging.getLogger(__name__)

RESULTS_FILE = "detections.jsonl"


class SkippedImages(LitedetError):
    """Some images could not be read. The results of all the others are saved."""


class Prediction(NamedTuple):
    path: Path
    size: Size  # of the photo as it is stored; the boxes are in these pixels
    found: Detections


@dataclass(frozen=True)
class _Photo:
    path: Path
    pixels: np.ndarray  # perhaps decoded at a reduced size
    size: Size


def as_source(given: Path) -> Path | int:
    """A bare number is a camera, unless a file has that name."""
    return int(str(given)) if str(given).isdecimal() and len(str(given)) < 4 and not given.exists() else given


def predict(
    detector: Detector,
    source: Path | int,
    output_dir: Path,
    *,
    draw: bool = True,
    save_txt: bool = False,
    save_json: bool = False,
    batch_size: int = 1,
    most_frames: int | None = None,
    on_image: Callable[[Prediction], None] | None = None,
) -> None:
    """Detect in an image, a folder of images, a video file or the camera with this number."""
    if batch_size < 1 or (most_frames is not None and most_frames < 1):
        raise LitedetError("the batch size and the number of frames must be at least 1")
    if isinstance(source, int) or (source.suffix.lower() in VIDEO_SUFFIXES and not source.is_dir()):
        if save_txt or on_image:
            raise LitedetError(f"{source}: a video's detections are saved as JSON Lines, not as a file for each image")
        frames, boxes = predict_video(detector, source, output_dir, draw, most_frames)
        log.info("%d boxes in %d frames; saved in %s", boxes, frames, output_dir)
        return
    targets = _targets(source, output_dir, draw, save_txt)

    crew, needed = detector.crew(len(targets)), None if draw else detector.manifest.input_size
    faults: dict[Path, LitedetError] = {}

    def work(paths: Sequence[Path]) -> list[Prediction]:
        photos = list(_readable(paths, needed, faults))
        return list(map(save, photos, crew.batch([photo.pixels for photo in photos])))

    def save(photo: _Photo, found: Detections) -> Prediction:
        if draw:
            write_image(targets[photo.path], draw_detections(photo.pixels, found, detector.classes))
        zoom = np.divide(photo.size, photo.pixels.shape[:2], dtype=np.float32)[[1, 0, 1, 0]]
        found = Detections(found.boxes * zoom, found.scores, found.labels)
        if save_txt:
            write_text(targets[photo.path].with_suffix(".txt"), as_lines(found))
        return Prediction(photo.path, photo.size, found)

    counts: Counter[str] = Counter()
    results = itertools.chain.from_iterable(prefetch(work, batched(targets, batch_size), crew.workers))
    with ExitStack() as stack:
        lines = (
            stack.enter_context(stack.enter_context(atomic(output_dir / RESULTS_FILE)).open("w")) if save_json else None
        )
        for result in track(results, "Detecting", len(targets)):
            counts.update(class_name(detector.classes, label) for label in result.found.labels.tolist())
            if lines:
                name, (height, width) = targets[result.path].relative_to(output_dir).as_posix(), result.size
                lines.write(as_json_line(result.found, detector.classes, image=name, width=width, height=height))
            if on_image:
                on_image(result)
        if len(faults) == len(targets):
            raise faults[next(iter(targets))]
    summary = ", ".join(f"{count} {name}" for name, count in counts.most_common(12)) + ", ..." * (len(counts) > 12)
    where = targets[source] if draw and source in targets else output_dir
    saved = f"; saved in {where}" if draw or save_txt or save_json else ""
    log.info("Found %s in %d image(s)%s", summary or "nothing", len(targets) - len(faults), saved)
    if faults:
        first = faults[min(faults)]
        raise SkippedImages(f"{first}; {len(faults)} of {len(targets)} images were skipped, and the rest are saved")


def _targets(source: Path, folder: Path, draw: bool, save_txt: bool) -> dict[Path, Path]:
    """Where each image's picture goes. Subfolders are kept, and an earlier run's pictures are not inputs."""
    images = find_images(source)
    if not source.is_dir():
        targets = {source: folder / source.name}
    else:
        root, output = source.resolve(), folder.resolve()
        inner = source / output.relative_to(root) if root in output.parents else None
        targets = {image: folder / image.relative_to(source) for image in images if inner not in image.parents}
        if not targets:
            raise LitedetError(f"{source}: holds no images outside the output folder")
    if draw or save_txt:  # a text file beside an image may be its labels
        refuse_overwrite(targets.values(), images if len(targets) == len(images) else targets)
    texts = Counter(target.with_suffix(".txt") for target in targets.values() if save_txt)
    for text, count in texts.most_common(1):
        if count > 1:
            raise LitedetError(f"{source}: {count} images are named {text.stem}, so they would share {text}")
    return targets


def _readable(paths: Sequence[Path], needed: Size | None, faults: dict[Path, LitedetError]) -> Iterator[_Photo]:
    """The others go into `faults`."""
    for path in paths:
        try:
            yield _Photo(path, *read_reduced(path, needed))
        except LitedetError as error:
            faults[path] = error
