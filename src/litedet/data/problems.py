"""What is wrong with a dataset but does not stop it from loading."""

import logging
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

log = logging.getLogger(__name__)


class Kind(StrEnum):
    MISSING_IMAGE = "missing image"
    CORRUPT_IMAGE = "corrupt image"
    WRONG_SIZE = "stated size differs from the real one"
    NO_SIZE = "no stated size"
    DEGENERATE = "degenerate box"
    OUT_OF_FRAME = "out-of-frame box"
    UNKNOWN_CLASS = "unknown class"
    ALIKE_CLASSES = "classes spelled alike"
    NOT_A_BOX = "shape that is not a box"
    NO_LABEL_FILE = "image without a label file"
    NOT_READ = "not read"
    LISTED_TWICE = "image listed twice"
    IN_TWO_SPLITS = "image in two splits"
    UNUSED_CLASS = "unused class"
    ABSENT_FROM_VALIDATION = "class absent from validation"
    ABSENT_FROM_TRAINING = "class absent from training"


@dataclass(slots=True)
class Problem:
    kind: Kind
    file: str
    detail: str
    dropped: int = 0  # boxes
    changed: int = 0

    def __post_init__(self) -> None:
        # A file's name need not be valid Unicode, and these go into JSON.
        self.file, self.detail = (text.encode(errors="backslashreplace").decode() for text in (self.file, self.detail))


def log_problems(problems: Iterable[Problem], examples: int | None = 3) -> None:
    """One warning for each kind, with its counts, and one for each of its first `examples` files."""
    by_kind = defaultdict(list)
    for problem in problems:
        by_kind[problem.kind].append(problem)
    for kind, found in by_kind.items():
        counts = {"dropped": sum(one.dropped for one in found), "changed": sum(one.changed for one in found)}
        effects = "".join(f"; boxes {effect}: {count:,}" for effect, count in counts.items() if count)
        shown = found[:examples]
        more = f" (the first {len(shown)} follow; `litedet data check` lists all)" if len(shown) < len(found) else ""
        log.warning(f"{kind}: {len(found):,}{effects}{more}")
        for problem in shown:
            log.warning(f"  {problem.file}: {problem.detail}")
