"""The ways in which YOLO label files are tied to images: by folders, by data.yaml, or by Darknet's obj.data."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path

import msgspec
import yaml

from litedet.core.classes import numbered_classes, read_classes
from litedet.core.errors import LitedetError
from litedet.core.files import read_text
from litedet.core.manifest import MAX_CLASSES
from litedet.data.dataset import Dataset
from litedet.data.documents import MAX_YAML_BYTES, read_yaml
from litedet.data.finder import IMAGE_FOLDERS, LABEL_FOLDERS, Listings, loose_key, tails
from litedet.data.formats.yolo_text import NAMES_FILES, Pair, label_text, nearby_names, parse_labels, read_pairs
from litedet.data.problems import Kind
from litedet.data.reading import Columns, Reading
from litedet.data.splits import split_of
from litedet.data.tree import Tree, absolute, folder_of, name_of, stem_of
from litedet.runtime.images import is_image_name

_LISTS = ("train.txt", "val.txt", "valid.txt", "test.txt")
_NOT_LABELS = (*NAMES_FILES, *_LISTS, "readme", "license")
_YAML_NULLS = ("", "~", "null", "None")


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
    stems = {loose_key(name_of(image)) for image in tree.images}
    return [
        file
        for file in filter(_may_be_labels, tree.files(".txt"))
        if not stems or "/labels/" in file.removeprefix(str(tree.root)) or loose_key(stem_of(file)) in stems
    ]


def read_folder(reading: Reading, files: Sequence[str]) -> list[Columns]:
    """Labels and images with nothing that describes them."""
    tree = reading.tree
    root = tree.root if tree else Path(files[0]).parent
    homes = [Path(folder) for folder in dict.fromkeys(map(folder_of, files))]
    inside = root.name.lower() in (*IMAGE_FOLDERS, *LABEL_FOLDERS) or split_of(root.name) or not (tree and tree.images)
    above = root.parents[:2] if inside else ()
    names = reading.given_classes or nearby_names([root, *homes, *above])
    if not names and (yamls := [path for folder in above if (path := folder / "data.yaml").is_file()]):
        names = tuple(_described_names(yamls[0], read_yaml(yamls[0], _Description).names))
    lists = {split_of(name) or name: [root / name] for name in _LISTS if tree and _lists_images(root / name)}
    return read_pairs(reading, _listed_pairs(reading, lists, root) if lists else _folder_pairs(reading, files), names)


def _lists_images(path: Path) -> bool:
    return path.is_file() and any(is_image_name(name_of(line)) for line in _lines(path))


def _lines(path: Path) -> list[str]:
    lines = (line.strip().strip('"').replace("\\", "/") for line in read_text(path).splitlines())
    return [line for line in lines if line]


def _folder_pairs(reading: Reading, files: Sequence[str]) -> Iterator[Pair]:
    labels, finder = LabelFinder(), reading.finder
    images = reading.tree.images if reading.tree else []
    paired = {image: labels.of(image) for image in images}
    for file in sorted({*files, *labels.unused()} - labels.used):
        found = finder.find(f"{stem_of(file)}.jpg", folder_of(file))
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


def _report_orphan(reading: Reading, file: str) -> None:
    try:
        boxes = sum(1 for _ in parse_labels(file))
    except LitedetError:
        reading.report(Kind.NOT_READ, file, "has no image of its name and holds no YOLO labels")
    else:
        reading.report(Kind.MISSING_IMAGE, file, "no image has this label file's name", dropped=boxes)


def _listed_pairs(reading: Reading, splits: dict[str, list[Path]], home: Path) -> Iterator[Pair]:
    """Each split is some folders of images and files that list images."""
    labels = LabelFinder()
    for split, sources in splits.items():
        for source in sources:
            if source.is_dir():
                yield from ((split, image, labels.of(image)) for image in Tree(source).images)
            else:
                yield from ((split, *pair) for pair in _list_file_pairs(reading, source, home, labels))
    for file in labels.unused():
        if image := reading.finder.find(f"{stem_of(file)}.jpg", folder_of(file)):
            reading.report(Kind.NOT_READ, file, f"{name_of(image)} is in no split", sum(1 for _ in parse_labels(file)))
        else:
            _report_orphan(reading, file)


def _list_file_pairs(
    reading: Reading, source: Path, home: Path, labels: LabelFinder
) -> Iterator[tuple[str, str | None]]:
    homes = dict.fromkeys([source.parent.as_posix(), home.as_posix()])
    for line in _lines(source):
        image = next((found for base in homes if (found := reading.finder.find(line, base))), None)
        # An export without images keeps each label where the list says that its image is.
        stated = (f"{base}/{tail}" for tail in tails(line)[:-1] for base in homes)
        file = next(filter(None, map(labels.of, chain([image] if image else [], stated))), None)
        yield image or f"{source.parent.as_posix()}/{line}", file


def _locate(name: str, bases: Iterable[Path]) -> Path | None:
    """A path as a description gives it: perhaps from another folder, as Roboflow's `../`, or another machine."""
    name = name.replace("\\", "/")
    ends = [end for end in tails(name) if not end.startswith("..") and split_of(end) == split_of(name) and end]
    inside = [base / end for end in ends for base in bases]
    literal = [base / name for base in bases]
    for path in inside[:2] + literal + inside[2:] if name.startswith("..") else literal + inside:
        try:
            if path.exists():
                return absolute(path)
        except OSError:  # a name too long to be one
            continue
    return None


def _located_splits(
    reading: Reading, file: Path, named: dict[str, list[str]], bases: list[Path]
) -> dict[str, list[Path]]:
    splits = defaultdict(list)
    for split, names in named.items():
        for name in dict.fromkeys(names):
            if path := _locate(name, [*bases, *map(Path, reading.finder.given)]):
                splits[split].append(path)
            elif split == "train" and len(splits) == 0 and not any(named.get(other) for other in ("val", "test")):
                raise LitedetError(f"{file}: names {name[:200]!r} for {split}, which does not exist")
            else:
                reading.report(Kind.NOT_READ, file, f"names {name[:200]!r} for {split}, which does not exist")
    return splits


class _Description(msgspec.Struct):
    path: str = ""
    train: str | list[str] = ""
    val: str | list[str] = ""
    valid: str | list[str] = ""
    test: str | list[str] = ""
    nc: str = ""
    names: str | list[str] | dict[str, str] = ""
    kpt_shape: list[str] = []


def read_description(reading: Reading, files: Sequence[str]) -> list[Columns]:
    """data.yaml, as Ultralytics and Roboflow write it."""
    file = _the_one(reading, files, ("data", "dataset"))
    content = read_yaml(file, _Description)
    given = {"train": content.train, "val": content.val or content.valid, "test": content.test}
    lists = {split: [value] if isinstance(value, str) else value for split, value in given.items()}
    named = {split: [name for name in names if name not in _YAML_NULLS] for split, names in lists.items()}
    root = _locate(content.path, [file.parent, file.parent.parent]) if content.path not in ("", ".") else None
    # A copied folder's YAML still names the original: its own files come first.
    splits = _located_splits(reading, file, named, [file.parent, root] if root else [file.parent])
    names = reading.given_classes or _counted(file, _described_names(file, content.names), content.nc)
    return read_pairs(reading, _listed_pairs(reading, splits, root or file.parent), names, bool(content.kpt_shape))


def _described_names(file: Path, names: str | list[str] | dict[str, str]) -> Sequence[str]:
    if isinstance(names, str):
        return _names_file(file, names)
    if isinstance(names, dict):
        if set(names) != set(keys := numbered_classes(len(names))):
            raise LitedetError(f"{file}: the keys of `names` must be the numbers 0 to {len(names) - 1}")
        names = [names[key] for key in keys]
    if len(names) > MAX_CLASSES:
        raise LitedetError(f"{file}: has {len(names):,} classes, over the limit of {MAX_CLASSES:,}")
    return [name.strip() for name in names]


def _names_file(file: Path, name: str) -> Sequence[str]:
    if not name:
        return nearby_names([file.parent])
    if path := _locate(name, [file.parent]):
        return read_classes(path)
    raise LitedetError(f"{file}: its list of classes, {name[:200]!r}, does not exist; give one with --classes")


def _counted(file: Path, names: Sequence[str], count: str) -> Sequence[str]:
    if not count:
        return names
    if not (count.isdecimal() and len(count) < 9 and 0 < int(count) <= MAX_CLASSES):
        raise LitedetError(f"{file}: the class count {count[:40]!r} is not a number from 1 to {MAX_CLASSES:,}")
    if names and len(names) != int(count):
        raise LitedetError(f"{file}: states {count} classes but names {len(names)}")
    return names or numbered_classes(int(count))


def read_darknet(reading: Reading, files: Sequence[str]) -> list[Columns]:
    """obj.data, with the lists and the names that it points to."""
    file = _the_one(reading, files, ("obj",))
    lines = (line.partition("=") for line in read_text(file, MAX_YAML_BYTES).splitlines())
    options = {key.strip().lower(): value.strip().strip('"') for key, _, value in lines}
    named = {split: [options[key]] for split, key in (("train", "train"), ("val", "valid")) if options.get(key)}
    if not named:
        raise LitedetError(f"{file}: has no line `train = FILE` or `valid = FILE`")
    splits = _located_splits(reading, file, named, [file.parent])
    names = reading.given_classes or _counted(
        file, _names_file(file, options.get("names", "")), options.get("classes", "")
    )
    return read_pairs(reading, _listed_pairs(reading, splits, file.parent), names)


def _the_one(reading: Reading, files: Sequence[str], usual: tuple[str, ...]) -> Path:
    files = [file for file in files if stem_of(file).lower() in usual] or files
    if len(files) > 1:
        raise LitedetError(f"{reading.source}: both {files[0]} and {files[1]} could be meant; name one of them")
    return Path(files[0])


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
