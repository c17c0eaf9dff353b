"""Where a model will run, and how that device quantizes."""

from dataclasses import dataclass

from litedet.core.errors import LitedetError


@dataclass(frozen=True)
class Target:
    name: str
    is_ti: bool = True
    per_channel: bool = True  # asymmetric activations and per-channel weights; else symmetric, per tensor


CPU = Target("cpu", is_ti=False)
SOCS = (Target("am62a"), Target("am67a"), Target("am68a"), Target("am68pa", per_channel=False), Target("am69a"))
TARGETS = {target.name: target for target in (CPU, *SOCS)}
ALIASES = {"tda4vm": "am68pa"}


def find_target(name: str) -> Target:
    key = ALIASES.get(name.lower(), name.lower())
    if key not in TARGETS:
        raise LitedetError(f"unknown target {name!r}; choose from {', '.join([*TARGETS, *ALIASES])}")
    return TARGETS[key]
