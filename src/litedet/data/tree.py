"""The files below a folder, listed once. Paths are strings here: a dataset has up to millions of them."""

import os
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from litedet.core.errors import LitedetError, blame
from litedet.runtime.images import IMAGE_SUFFIXES

MAX_FILES = 10_000_000
MAX_DEPTH = 32
_CLUTTER = ("__MACOSX", "lost+found")
OUR_MARK = ".litedet"  # in every dataset folder that we write


def folder_of(path: str) -> str:
    return path.rpartition("/")[0]


def name_of(path: str) -> str:
    return path.rpartition("/")[2]


def stem_of(path: str) -> str:
    name = name_of(path)
    return name.rpartition(".")[0] or name


def absolute(path: Path) -> Path:
    """Without `..`, but with links kept: a linked folder's neighbours are those of the link."""
    return Path(os.path.abspath(path))  # noqa: PTH100


class Tree:
    def __init__(self, root: Path) -> None:
        self.root = absolute(root)
        self.nested_outputs: list[Path] = []  # datasets that we wrote inside this one, and that are no part of it
        self._by_suffix: dict[str, list[str]] = defaultdict(list)
        count = 0
        for folder, names in self._walk(self.root.as_posix(), ()):
            if (count := count + len(names)) > MAX_FILES:
                raise LitedetError(f"{root}: holds more than the limit of {MAX_FILES:,} files")
            for name in names:
                self._by_suffix[name[name.rfind(".") :].lower()].append(f"{folder}/{name}")

    def _walk(self, folder: str, above: tuple[tuple[int, int], ...]) -> Iterator[tuple[str, list[str]]]:
        with blame(folder, "cannot be listed", OSError), os.scandir(folder) as entries:
            status, listed = Path(folder).stat(), {entry.name: entry.is_dir() for entry in entries}
        identity = (status.st_dev, status.st_ino)
        if identity in above:  # a link back to a parent
            return
        if len(above) > MAX_DEPTH:
            raise LitedetError(f"{self.root}: has folders nested deeper than the limit of {MAX_DEPTH}")
        if above and OUR_MARK in listed:
            self.nested_outputs.append(Path(folder))
            return
        yield folder, [name for name, is_folder in listed.items() if not is_folder and name[0] != "."]
        for name in sorted(filter(listed.get, listed)):
            if name[0] != "." and name not in _CLUTTER:
                yield from self._walk(f"{folder}/{name}", (*above, identity))

    def files(self, *suffixes: str) -> list[str]:
        return sorted(path for suffix in suffixes for path in self._by_suffix.get(suffix, ()))

    def top_files(self, *suffixes: str) -> list[str]:
        root = self.root.as_posix()
        return [path for path in self.files(*suffixes) if folder_of(path) == root]

    @property
    def images(self) -> list[str]:
        return self.files(*IMAGE_SUFFIXES)

    def folders_to(self, path: str) -> list[str]:
        """The names of the folders between the root and this file."""
        return folder_of(path).removeprefix(self.root.as_posix()).split("/")[1:]
