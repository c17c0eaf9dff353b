"""Tying YOLO label files to images: by their folders, or by lists of the images."""

from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path

import yaml

from litedet.core.errors import LitedetError
from litedet.core.files import read_text
from litedet.data.dataset import Dataset
from litedet.data.finder import IMAGE_FOLDERS, LABEL_FOLDERS, Listings, loose_key, tails
from litedet.data.formats.yolo_text import NAMES_FILES, Pair, label_text, parse_labels
from litedet.data.problems import Kind
from litedet.data.reading import Reading
from litedet.data.splits import split_of
from litedet.data.tree import Tree, folder_of, name_of, stem_of

LISTS = ("train.txt", "val.txt", "valid.txt", "test.txt")
_NOT_LABELS = (*NAMES_FILES, *LISTS, "readme", "license")


class LabelFinder:
    def __init__(self) -> None:
        self._listings = Listings((".txt",))
        self._places: dict[str, list[str]] = {}
        self.used: set[str] = set()

    def of(self, image: str) -> str | None:
        """The image's label file, in the neighbouring labels tree or beside it."""
        folder = folder_of(image)
        if folder not in self._places:
            twins = self._listings.mirrors(folder, IMAGE_FOLDERS, LABEL_FOLDERS)
            self._places[folder] = [*twins, folder, *self._listings[folder].children(["labels"])]
        name = f"{stem_of(image)}.txt"
        found = next((file for place in self._places[folder] if (file := self._listings[place].like(name))), None)
        if found:
            self.used.add(found)
        return found

    def unused(self) -> list[str]:
        """The label files that no image took, in the folders where some image found one."""
        folders = {folder_of(file) for file in self.used}
        files = {f"{folder}/{name}" for folder in folders for name in self._listings[folder].files}
        return sorted(filter(_may_be_labels, files - self.used))


def _may_be_labels(file: str) -> bool:
    return not name_of(file).lower().startswith((*_NOT_LABELS, "."))


def label_files(tree: Tree) -> list[str]:
    """The text files that lie in a labels folder or carry an image's name."""
    texts, root = list(filter(_may_be_labels, tree.files(".txt"))), tree.root.as_posix()
    stems = {loose_key(name_of(image)) for image in tree.images} if texts else set()
    return [
        file
        for file in texts
        if not stems or "/labels/" in file.removeprefix(root) or loose_key(stem_of(file)) in stems
    ]


def list_lines(path: Path) -> list[str]:
    lines = (line.strip().strip('"').replace("\\", "/") for line in read_text(path).splitlines())
    return [line for line in lines if line]


def folder_pairs(reading: Reading, files: Sequence[str]) -> Iterator[Pair]:
    labels, finder = LabelFinder(), reading.finder
    images = reading.tree.images if reading.tree else []
    paired = {image: labels.of(image) for image in images}
    orphans = set(labels.unused())  # their neighbours have shown where their images would be
    for file in sorted({*files, *orphans} - labels.used):
        found = None if file in orphans else finder.find(f"{stem_of(file)}.jpg", folder_of(file))
        if found and not paired.get(found):
            paired[found] = file
        else:
            _report_orphan(reading, file)
    labelled = {folder_of(image) for image, file in paired.items() if file}
    if reading.tree and not images:  # the labels' folder was named: the images' folders may hold backgrounds too
        paired = {f"{home}/{name}": None for home in labelled for name in finder.listings[home].files} | paired
    for image, own in sorted(paired.items()):
        folders = reading.tree.folders_to(image) if reading.tree else []
        if folder_of(image) in labelled or any(name.lower() in IMAGE_FOLDERS or split_of(name) for name in folders):
            yield reading.folder_split(image if images or not own else own), image, own
        else:
            reading.report(Kind.NO_LABEL_FILE, image, "no image of its folder has one; left out")


def _report_orphan(reading: Reading, file: str, listed: bool = False) -> None:
    try:
        boxes = sum(1 for _ in parse_labels(file))
    except LitedetError:
        reading.report(Kind.NOT_READ, file, "belongs to no image and holds no YOLO labels")
    else:
        if listed and reading.finder.find(f"{stem_of(file)}.jpg", folder_of(file)):
            reading.report(Kind.NOT_READ, file, "its image is in no split", dropped=boxes)
        else:
            reading.report(Kind.MISSING_IMAGE, file, "no image has this label file's name", dropped=boxes)


def listed_pairs(reading: Reading, splits: dict[str, list[Path]], home: Path) -> Iterator[Pair]:
    """Each split is some folders of images and files that list images."""
    labels = LabelFinder()
    for split, sources in splits.items():
        for source in sources:
            if source.is_dir():
                yield from ((split, image, labels.of(image)) for image in Tree(source).images)
            else:
                yield from ((split, *pair) for pair in _list_file_pairs(reading, source, home, labels))
    for file in labels.unused():
        _report_orphan(reading, file, listed=True)


def _list_file_pairs(
    reading: Reading, source: Path, home: Path, labels: LabelFinder
) -> Iterator[tuple[str, str | None]]:
    homes = dict.fromkeys([source.parent.as_posix(), home.as_posix()])
    for line in list_lines(source):
        image = next((found for base in homes if (found := reading.finder.find(line, base))), None)
        # An export without images keeps each label where the list says that its image is.
        stated = (f"{base}/{tail}" for tail in tails(line)[:-1] for base in homes)
        file = next(filter(None, map(labels.of, chain([image] if image else [], stated))), None)
        yield image or f"{source.parent.as_posix()}/{line}", file


def write(dataset: Dataset, stage: Path) -> None:
    """Every sample's image already lies in `stage`."""
    for split, samples in dataset.splits.items():
        (stage / "labels" / split).mkdir(parents=True)
        for sample in samples:
            (stage / "labels" / split / f"{sample.image.stem}.txt").write_text(label_text(sample), encoding="utf-8")
    content = {split if split in ("val", "test") else "train": f"images/{split}" for split in dataset.splits}
    text = yaml.safe_dump(
        {**content, "nc": len(dataset.classes), "names": list(dataset.classes)}, allow_unicode=True, sort_keys=False
    )
    (stage / "data.yaml").write_text("# model-labelled\n" * dataset.model_labelled + text, encoding="utf-8")
