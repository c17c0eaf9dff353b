"""Settings as users write them: a TOML recipe, an upstream Exp file, or KEY VALUE pairs on the command line."""

import ast
import tomllib
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from litedet.core.errors import LitedetError, blame
from litedet.core.files import read_text
from litedet.core.manifest import parse_size
from litedet.train.exp_file import parse_exp

MAX_RECIPE_BYTES = 256 * 2**10
MAX_VALUE_CHARACTERS = 10_000

_SIZES = ("input_size", "test_size", "crop")
_TEXTS = ("output_dir", "exp_name", "data_dir", "train_ann", "val_ann", "test_ann", "model")
_CHOICES = ("optimizer", "scheduler", "logger", "device_type", "resize", "act", "stem", "spp")
_WORDS = {"true": True, "false": False, "none": None}
# Upstream's switches for tasks that we lack, with the values that mean plain detection.
_PLAIN_DETECTION = {
    "data_set": (None, "coco"),
    "task": (None, "2dod"),
    "object_pose": (False,),
    "human_pose": (False,),
}


def read_settings(path: Path) -> dict[str, Any]:
    suffix = path.suffix.lower()
    if suffix not in (".toml", ".py"):
        raise LitedetError(f"{path}: expected a recipe (.toml), an Exp file (.py) or a Darknet network (.cfg)")
    text = read_text(path, MAX_RECIPE_BYTES)
    if suffix == ".py":
        return _tidy(parse_exp(text, path), path)
    with blame(path, "not valid TOML", ValueError, RecursionError):
        settings = tomllib.loads(text)
    # TOML has no null.
    return _tidy({key: None if value == "none" else value for key, value in settings.items()}, path)


def parse_overrides(tokens: Sequence[str]) -> dict[str, Any]:
    if len(tokens) % 2:
        raise LitedetError(f"overrides come in KEY VALUE pairs, and {' '.join(tokens)[:200]!r} has a word left over")
    pairs = zip(tokens[::2], tokens[1::2], strict=True)
    return _tidy({key: text if key in _TEXTS else _value(text) for key, text in pairs}, "the command line")


def _value(text: str) -> Any:
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if len(text) > MAX_VALUE_CHARACTERS:
        raise LitedetError(f"an override is longer than {MAX_VALUE_CHARACTERS:,} characters")
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return text


def _tidy(settings: dict[str, Any], source: Path | str) -> dict[str, Any]:
    for key, plain in _PLAIN_DETECTION.items():
        if (value := settings.pop(key, plain[0])) not in plain:
            shown = f"{key} {value!r:.60}" if isinstance(value, str | bool) else key
            raise LitedetError(f"{source}: {shown} is not supported; litedet trains 2D detectors only")
    # The images are found from the annotations, and predictions are always drawn.
    for key in ("img_folder_names", "visualize"):
        settings.pop(key, None)
    if settings.get("seed", 0) is None:
        del settings["seed"]
    settings |= {key: settings[key].lower() for key in _CHOICES if isinstance(settings.get(key), str)}
    for key in _SIZES:
        if isinstance(settings.get(key), str | int):
            with blame(source, f"{key} is not valid", ValueError):
                settings[key] = parse_size(str(settings[key]))
    return settings
