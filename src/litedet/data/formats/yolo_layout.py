"""The files that describe a YOLO dataset: data.yaml, Darknet's obj.data, or only lists of images and names."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import msgspec

from litedet.core.classes import numbered_classes, read_classes
from litedet.core.errors import LitedetError
from litedet.core.files import read_text
from litedet.core.manifest import MAX_CLASSES
from litedet.data.documents import MAX_YAML_BYTES, read_yaml
from litedet.data.finder import IMAGE_FOLDERS, LABEL_FOLDERS, tails
from litedet.data.formats.yolo import LISTS, folder_pairs, label_files, list_lines, listed_pairs
from litedet.data.formats.yolo_text import nearby_names, read_pairs
from litedet.data.problems import Kind
from litedet.data.reading import Columns, Reading
from litedet.data.splits import split_of
from litedet.data.tree import Tree, absolute, folder_of, name_of, stem_of
from litedet.runtime.images import is_image_name

_YAML_NULLS = ("", "~", "null", "None")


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
    lists = {split_of(name) or name: [root / name] for name in LISTS if tree and _lists_images(root / name)}
    return read_pairs(reading, listed_pairs(reading, lists, root) if lists else folder_pairs(reading, files), names)


def _lists_images(path: Path) -> bool:
    return path.is_file() and any(is_image_name(name_of(line)) for line in list_lines(path))


def _locate(name: str, bases: Sequence[Path]) -> Path | None:
    """A path as a description gives it: perhaps from another folder, as Roboflow's `../`, or another machine."""
    name = name.replace("\\", "/")
    ends = [end for end in tails(name) if not end.startswith("..") and split_of(end) == split_of(name) and end]
    inside = [base / end for end in ends for base in bases]
    literal = [base / name for base in bases]
    own_first = len(bases) if name.startswith("..") else 0  # Roboflow's `../train` means its own, not a neighbour's
    for path in inside[:own_first] + literal + inside[own_first:]:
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
            else:
                reading.report(Kind.NOT_READ, file, f"names {name[:200]!r} for {split}, which does not exist")
    # Exports name a validation and a test folder whether they have them or not.
    reading.splits += [*splits, *(["train"] if named.get("train") else [])]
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
    names = reading.given_classes or _counted(file, _described_names(file, content.names), content.nc)
    # `path` is often another machine's. Then the YAML's own folder is meant, or one of that name near it.
    bases = [file.parent / content.path, file.parent, _locate(content.path, [file.parent, file.parent.parent])]
    splits = _located_splits(reading, file, named, list(filter(None, bases)))
    if splits or (any(named.values()) and not reading.finder.given):
        pairs = listed_pairs(reading, splits, file.parent)
    else:  # it only names the classes, or its images have moved to the user's folder
        reading.tree, reading.splits, reading.problems = reading.tree or Tree(file.parent), [], []
        pairs = folder_pairs(reading, label_files(reading.tree))
    return read_pairs(reading, pairs, names, bool(content.kpt_shape))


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
    return read_pairs(reading, listed_pairs(reading, splits, file.parent), names)


def _the_one(reading: Reading, files: Sequence[str], usual: tuple[str, ...]) -> Path:
    files = [file for file in files if stem_of(file).lower() in usual] or files
    if len(files) > 1:
        raise LitedetError(f"{reading.source}: both {files[0]} and {files[1]} could be meant; name one of them")
    return Path(files[0])
