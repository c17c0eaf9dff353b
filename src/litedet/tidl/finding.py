"""What the checker reports."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Finding:
    node: str  # the node, tensor or prototxt field at fault
    rule: str
    message: str
    fix: str
    blocking: bool = True  # stops compilation, leaves the accelerator or gives wrong boxes

    def __str__(self) -> str:
        line = f"{'error' if self.blocking else 'note'} [{self.rule}] {self.node}: {self.message}. Fix: {self.fix}."
        return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in line)


def some(names: list[str], shown: int = 3) -> str:
    """The first few names, and how many more there are."""
    more = f" and {len(names) - shown} more" if len(names) > shown else ""
    return ", ".join(map(str, names[:shown])) + more
