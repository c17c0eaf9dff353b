"""JSON, XML, YAML and CSV files as values, within limits of size and nesting."""

import csv
import io
from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar
from xml.etree.ElementTree import Element, ParseError

import msgspec
import yaml
from defusedxml import DefusedXmlException, ElementTree

from litedet.core.errors import LitedetError, blame
from litedet.core.files import MAX_TEXT_BYTES, read_text, require_file

T = TypeVar("T")

MAX_JSON_BYTES = 4 * 2**30
MAX_CSV_BYTES = 4 * 2**30
MAX_YAML_BYTES = 2**20
_BOM = b"\xef\xbb\xbf"


def head_of(path: str, size: int = 4096) -> bytes:
    """The start of a file, enough to tell its format."""
    require_file(Path(path))
    with blame(path, "cannot be read", OSError), Path(path).open("rb") as file:
        return file.read(size)


def read_json(path: Path, shape: type[T], what: str) -> T:
    require_file(path, MAX_JSON_BYTES)
    with blame(
        path, f"not readable as {what} in UTF-8 JSON", OSError, msgspec.DecodeError, RecursionError, UnicodeError
    ):
        return msgspec.json.decode(path.read_bytes().removeprefix(_BOM), type=shape, strict=False)


def read_xml(path: Path) -> Element:
    require_file(path, MAX_TEXT_BYTES)
    with blame(path, "not readable as XML", OSError, ParseError, ValueError, LookupError):
        try:
            return ElementTree.fromstring(path.read_bytes())
        except DefusedXmlException:
            raise LitedetError(f"{path}: declares XML entities, which are never expanded") from None


def read_yaml(path: Path, shape: type[T]) -> T:
    """Every scalar stays text, so a class called `no` or `007` keeps its name. Aliases are shared, never copied."""
    text = read_text(path, MAX_YAML_BYTES)
    with blame(path, "not readable as a dataset's YAML", msgspec.ValidationError, RecursionError, ValueError):
        try:
            return msgspec.convert(yaml.load(text, yaml.BaseLoader), shape)
        except yaml.YAMLError as error:
            raise LitedetError(f"{path}: not readable as YAML ({' '.join(str(error).split())[:300]})") from error


def read_rows(path: Path) -> Iterator[tuple[int, list[str]]]:
    """The rows of a CSV file that hold something, with their line numbers and their cells stripped."""
    text = read_text(path, MAX_CSV_BYTES)
    # The separator that gives the most columns: commas may also be decimal marks.
    first = text[:8192].splitlines()[:30]
    with blame(path, "not readable as CSV", csv.Error):
        separator = max(",;\t|", key=lambda mark: max((line.count(mark) for line in first if _wordy(line)), default=0))
        rows = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        for row in rows:
            if any(cells := [cell.strip() for cell in row]):
                yield rows.line_num, cells


def _wordy(line: str) -> bool:
    """Whether a line is an Open Images header or names a label file: the lines with no decimal comma."""
    return "xmin" in line.lower() or ".txt" in line.lower()
