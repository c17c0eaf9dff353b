"""The text of a cfg file as sections of settings that know their lines."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NoReturn

from litedet.core.errors import LitedetError
from litedet.core.files import read_text
from litedet.models.darknet.layers import MAX_LAYERS

MAX_CFG_BYTES = 2**20
_ALIASES = {"network": "net", "conv": "convolutional", "conn": "connected", "max": "maxpool"}


@dataclass
class Section:
    """Remembers which settings were asked for, so that none is passed over unseen."""

    path: Path
    name: str
    line: int
    values: dict[str, str] = field(default_factory=dict)
    lines: dict[str, int] = field(default_factory=dict)
    seen: set[str] = field(default_factory=set)

    def refuse(self, cause: str, key: str | None = None) -> NoReturn:
        setting = f" {key[:40]}={self.values[key][:40]}" if key in self.values and key else ""
        raise LitedetError(f"{self.path}:{self.lines.get(key or '', self.line)}: [{self.name[:40]}]{setting} {cause}")

    def text(self, key: str, default: object = None) -> str:
        self.seen.add(key)
        if key not in self.values and default is None:
            self.refuse(f"needs the setting {key}")
        return self.values.get(key, str(default))

    def numbers(self, key: str, default: object = None) -> list[float]:
        try:
            values = [float(part) for part in self.text(key, default).rstrip(",").split(",")]
        except ValueError:
            self.refuse("must be a number, or numbers between commas", key)
        if not all(map(math.isfinite, values)):
            self.refuse("must be finite", key)
        return values

    def integers(self, key: str, default: object = None) -> list[int]:
        values = self.numbers(key, default)
        if not all(value.is_integer() and abs(value) < 2**31 for value in values):
            self.refuse("must be a whole number below 2^31", key)
        return [int(value) for value in values]

    def number(self, key: str, default: float | None = None) -> float:
        first, *others = self.numbers(key, default)
        return self.refuse("must be one number, with a point for decimals", key) if others else first

    def integer(self, key: str, default: int | None = None) -> int:
        first, *others = self.integers(key, default)
        return self.refuse("must be one number", key) if others else first

    def count(self, key: str, limit: int, default: int | None = None) -> int:
        value = self.integer(key, default)
        return value if 1 <= value <= limit else self.refuse(f"must lie between 1 and {limit:,}", key)

    def require(self, key: str, value: float, default: float | None = None) -> None:
        """Refuse any other value. `default` is what Darknet takes where the setting is left out, if not `value`."""
        if self.number(key, value if default is None else default) != value:
            self.refuse(f"is not supported; litedet needs {key}={value}", key)

    def refuse_unseen(self, harmless: Iterable[str]) -> None:
        self.seen.update(harmless)
        for key in self.values:
            if key not in self.seen:
                self.refuse("is a setting that litedet does not know, and it may change the result", key)


def read_sections(path: Path) -> list[Section]:
    sections: list[Section] = []
    for number, raw in enumerate(read_text(path, MAX_CFG_BYTES).split("\n"), 1):
        line = "".join(raw.partition("#")[0].split()).lower()
        key, equals, value = line.partition("=")
        if not line or line.startswith(";"):
            continue
        if line.startswith("[") and line.endswith("]"):
            sections.append(Section(path, _ALIASES.get(line[1:-1], line[1:-1]), number))
            if len(sections) > MAX_LAYERS + 1:
                sections[-1].refuse(f"is past the limit of {MAX_LAYERS:,} layers")
        elif not (sections and key and equals):
            expected = "a [section] or a key=value setting" if sections else "the [net] section"
            raise LitedetError(f"{path}:{number}: expected {expected}, not {raw.strip()[:40]!r}")
        elif sections[-1].values.setdefault(key, value) != value:
            sections[-1].refuse(f"is set again, differently, on line {number}", key)
        else:
            sections[-1].lines.setdefault(key, number)
    return sections
