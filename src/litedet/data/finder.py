"""From the name that an annotation gives to the file that it means, without a system call for each."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path

from litedet.core.errors import LitedetError
from litedet.data.splits import split_of
from litedet.data.tree import Tree, absolute, folder_of, name_of, stem_of
from litedet.runtime.images import IMAGE_SUFFIXES

IMAGE_FOLDERS = ("images", "jpegimages", "pngimages", "image", "imgs", "img")
LABEL_FOLDERS = ("labels", "annotations", "annotation", "label")
_MAX_NAMED_FOLDERS = 32


def loose_key(name: str, suffixes: tuple[str, ...] = IMAGE_SUFFIXES) -> str:
    """A file name without what differs between machines: letter case, Unicode form and the extension."""
    key = unicodedata.normalize("NFC", name).lower()
    return stem_of(key) if key.endswith(suffixes) else key


class Folder:
    """One folder's entries."""

    def __init__(self, path: str, suffixes: tuple[str, ...]) -> None:
        self.path, self._suffixes = path, suffixes
        try:
            self._entries = os.listdir(path or "/")  # noqa: PTH208
        except (OSError, ValueError):
            self._entries = []
        self.files = {name for name in self._entries if name.lower().endswith(suffixes)}

    @cached_property
    def _loose(self) -> dict[str, list[str]]:
        names = defaultdict(list)
        for name in sorted(self.files):
            names[loose_key(name, self._suffixes)].append(name)
        return names

    @cached_property
    def _others(self) -> dict[str, str]:
        return {name.lower(): name for name in sorted(self._entries) if name not in self.files}

    def like(self, name: str) -> str | None:
        """The file of this name, else the one that is spelled nearly so."""
        matches = [name] if name in self.files else self._loose.get(loose_key(name, self._suffixes), [])
        if len(matches) > 1:
            matches = [match for match in matches if match.lower() == name.lower()] or matches
        if len(matches) > 1:
            raise LitedetError(f"{self.path}: {name!r} could mean {' or '.join(matches)}; rename one")
        return f"{self.path}/{matches[0]}" if matches else None

    def of_split(self, split: str | None) -> list[str]:
        """The entries whose names tell this split, as train2017 does."""
        return [f"{self.path}/{name}" for name in self._others.values() if split and split_of(name) == split]

    def children(self, names: Iterable[str]) -> list[str]:
        """Those of these subfolders that exist, in any letter case."""
        return [f"{self.path}/{self._others[name]}" for name in names if name in self._others]


class Listings:
    """Folders, each listed once, for files with the given suffixes."""

    def __init__(self, suffixes: tuple[str, ...]) -> None:
        self._suffixes = suffixes
        self._folders: dict[str, Folder] = {}

    def __getitem__(self, path: str) -> Folder:
        if path not in self._folders:
            self._folders[path] = Folder(path, self._suffixes)
        return self._folders[path]

    def mirrors(self, folder: str, old: Sequence[str], new: Sequence[str]) -> list[str]:
        """The folder's twins in a neighbouring tree, as labels/train is to images/train."""
        parts = folder.split("/")
        for place in reversed(range(1, len(parts))):
            if parts[place].lower() in old:
                return ["/".join([twin, *parts[place + 1 :]]) for twin in self["/".join(parts[:place])].children(new)]
        return []


def tails(folder: str) -> list[str]:
    """A named folder and ever shorter ends of it, for paths written on another machine or from another folder."""
    parts = [part for part in folder.split("/") if part not in ("", ".")][-_MAX_NAMED_FOLDERS:]
    return ["/".join(parts[start:]) for start in range(len(parts) + 1)]


class ImageFinder:
    """Looks where the annotation says, then in the user's folder, then in images folders near the annotation."""

    def __init__(self, images: Path | None, tree: Tree | None = None) -> None:
        if images is not None and not images.is_dir():
            raise LitedetError(f"{images}: no such folder of images")
        self.given = [absolute(images).as_posix()] if images else []
        self.listings = Listings(IMAGE_SUFFIXES)
        self._own = [tree.root.as_posix()] if tree else []
        self._places: dict[tuple[str, str, str], tuple[list[Folder], bool]] = {}
        self._indexes: dict[str, dict[str, list[str]]] = {}

    def find(self, name: str, home: str, subset: str = "") -> str | None:
        """The image that a file in the folder `home` calls `name`. `subset` is a folder it may be in, as val2017."""
        named, _, name = name.replace("\\", "/").rpartition("/")
        key = (named, home, subset)
        if key not in self._places:
            self._places[key] = self._places_for(named, home, subset)
        folders, settled = self._places[key]
        for folder in folders:
            if name in folder.files:
                return f"{folder.path}/{name}"
        for folder in folders:
            if found := folder.like(name):
                return found
        return None if settled else self._search(name, home, split_of(subset, *named.split("/")[::-1], name_of(home)))

    def _near(self, home: str) -> list[str]:
        """The images folders of `home` and of the two folders above it."""
        return [child for base in _upwards(home) for child in self.listings[base].children(IMAGE_FOLDERS)]

    def _places_for(self, named: str, home: str, subset: str) -> tuple[list[Folder], bool]:
        """The folders to try, and whether they are the only ones.

        They are where the annotation's own subfolder exists: cam2/1.jpg is no stand-in for a missing cam1/1.jpg.
        """
        mirrors = self.listings.mirrors(home, LABEL_FOLDERS, IMAGE_FOLDERS)
        roots = [*self.given, *mirrors, *self.listings[home].children(IMAGE_FOLDERS)]
        subsets = [subset] if subset else []
        bases = [home, *(_join(root, part) for root in roots for part in [*subsets, ""])]
        bases += [_join(base, part) for base in [*_upwards(home)[:2], *self._near(home)] for part in subsets]
        bases += [child for base in _upwards(home)[:2] for child in self.listings[base].of_split(split_of(subset))]
        bases += [*self._near(home), folder_of(home)]
        exact = [named] if Path(named).is_absolute() else [_join(base, named) for base in _upwards(home) if named]
        own = exact + [_join(base, tail) for tail in tails(named)[:-1] for base in bases]
        if not named and name_of(home).lower() not in LABEL_FOLDERS and self._with_images(mirrors):
            own = [home, *self.given, *mirrors]
        if self._with_images(own):
            return self._with_images([*own, *self.given]), True
        return self._with_images(bases), False

    def _with_images(self, paths: list[str]) -> list[Folder]:
        return [self.listings[path] for path in dict.fromkeys(paths) if self.listings[path].files]

    def _search(self, name: str, home: str, split: str | None) -> str | None:
        """By file name alone, in any subfolder that is not another split's."""
        likely = [*self.given, *self._near(home)]
        for root in [*likely, *self._own]:
            if root not in self._indexes:
                self._indexes[root] = defaultdict(list)
                for path in Tree(Path(root)).images if Path(root).is_dir() else ():
                    self._indexes[root][loose_key(name_of(path))].append(path)
            matches = [
                path
                for path in self._indexes[root].get(loose_key(name), ())
                if not split or split_of(*folder_of(path).removeprefix(root).split("/")) in (split, None)
            ]
            # Outside images folders, a file of another extension is more likely a mask than the photo.
            matches = [path for path in matches if name_of(path) == name] or (matches if root in likely else [])
            if len(matches) > 1:
                raise LitedetError(f"{home}: {name!r} could mean {matches[0]} or {matches[1]}; choose with --images")
            if matches:
                return matches[0]
        return None


def _upwards(folder: str) -> list[str]:
    return [folder, folder_of(folder), folder_of(folder_of(folder))]


def _join(folder: str, below: str) -> str:
    return Path(os.path.normpath(f"{folder}/{below}")).as_posix() if below else folder
