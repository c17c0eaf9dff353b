"""From `-n`, `-f`, `-c` and overrides to a model. Train, eval and export all choose through here."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from litedet.core.classes import default_classes, read_classes
from litedet.core.errors import LitedetError, blame
from litedet.core.manifest import MAX_CLASSES, Manifest, Record, Side
from litedet.models.checkpoint import Model
from litedet.models.darknet.cfg import manifest_from_cfg
from litedet.models.table import MODELS, family_of, find_model
from litedet.models.weights import load_weights
from litedet.train.folder import BEST, LATEST
from litedet.train.recipe import Recipe, Settings, to_recipe
from litedet.train.settings import parse_overrides, read_settings


class ModelSettings(Record, frozen=True):
    """The keys that describe the model rather than its training. A key of its architecture may also stand alone."""

    model: str | None = None
    num_classes: Annotated[int, msgspec.Meta(ge=1, le=MAX_CLASSES)] | None = None
    test_size: tuple[Side, Side] | None = None
    resize: Literal["letterbox", "stretch"] | None = None
    architecture: dict[str, Any] = msgspec.field(default_factory=dict)


@dataclass(frozen=True)
class Selection:
    """What the user asked for."""

    manifest: Manifest | None  # None leaves it to the checkpoint
    settings: Settings = field(default_factory=dict)  # the recipe keys that were given
    size: tuple[int, int] | None = None
    num_classes: int | None = None
    classes: tuple[str, ...] | None = None
    resize: str | None = None

    def applied(self, model: Model) -> Model:
        """Loaded weights, at the size and with the resizing that were asked for."""
        manifest = model.manifest.resized(self.size)
        preprocess = manifest.preprocess.replace(resize=self.resize or manifest.preprocess.resize)
        return Model(model.network, manifest.replace(preprocess=preprocess), model.extras)

    @property
    def folder(self) -> Path:
        """Where this experiment trains."""
        return to_recipe(self.settings, "the recipe").folder


def select(
    name: str | None,
    exp_file: Path | None = None,
    overrides: Sequence[str] = (),
    *,
    experiment_name: str | None = None,
    classes: Path | None = None,
    settings: Settings | None = None,
) -> Selection:
    """A file wins over a name, unless it names no model itself, overrides win over both, and `settings` over all."""
    names = read_classes(classes) if classes else None
    is_cfg = exp_file is not None and exp_file.suffix.lower() == ".cfg"
    given = parse_overrides(overrides) | dict(settings or {})
    layers: list[tuple[Path | str, dict[str, Any]]] = [("the command line", given)]
    if exp_file and not is_cfg:
        layers.insert(0, (exp_file, read_settings(exp_file)))
    for _, layer in layers:
        name = layer["model"] if layer.get("model") and isinstance(layer["model"], str) else name
    if exp_file and is_cfg:
        base: Manifest | None = manifest_from_cfg(exp_file, names)
    else:
        base = find_model(name).manifest if name else None

    wanted = ModelSettings()
    chosen: dict[str, Any] = {}
    for source, layer in layers:
        wanted = _take_model_settings(layer, wanted, base, source)
        recipe = to_recipe(layer, source, [*ModelSettings.__struct_fields__, *(base.architecture if base else ())])
        chosen |= {key: getattr(recipe, key) for key in layer}
    if run_name := experiment_name or chosen.get("exp_name") or (exp_file.stem if exp_file else base and base.model):
        chosen["exp_name"] = run_name
    if names and wanted.num_classes not in (None, len(names)):
        raise LitedetError(f"{classes}: lists {len(names)} class names, but num_classes is {wanted.num_classes}")
    size = wanted.test_size or chosen.get("input_size")
    manifest = base and _revised(base, wanted, names, size, exp_file.stem if exp_file else f"{base.model}-custom")
    return Selection(manifest, chosen, size, wanted.num_classes, names, wanted.resize)


def _take_model_settings(
    layer: dict[str, Any], earlier: ModelSettings, base: Manifest | None, source: Path | str
) -> ModelSettings:
    """Moves the model's keys out of `layer`, on top of the earlier ones."""
    own = {key: layer.pop(key) for key in ModelSettings.__struct_fields__ if key in layer}
    known = {key for spec in MODELS.values() for key in spec.manifest.architecture} - set(Recipe.__struct_fields__)
    loose = {key: layer.pop(key) for key in list(layer) if key in (base.architecture if base else known)}
    with blame(source, "a setting is not valid", ValueError, TypeError, OverflowError, RecursionError):
        given = msgspec.convert(own, ModelSettings, strict=False)
        # Through JSON, so that it equals what a checkpoint will hold.
        architecture = msgspec.json.decode(msgspec.json.encode(earlier.architecture | given.architecture | loose))
    if architecture and base is None:
        raise LitedetError(f"{source}: {next(iter(architecture))} changes a model, so name the model with -n")
    return earlier.replace(**{key: getattr(given, key) for key in own} | {"architecture": architecture})


def _revised(
    base: Manifest, wanted: ModelSettings, names: tuple[str, ...] | None, size: tuple[int, int] | None, custom_name: str
) -> Manifest:
    manifest, architecture = base, base.architecture | wanted.architecture
    if architecture != base.architecture:
        twins = (spec.manifest for spec in MODELS.values() if spec.manifest.family == base.family)
        twin = next((known.model for known in twins if known.architecture == architecture), custom_name)
        manifest = manifest.replace(model=twin, architecture=architecture)
    if names or wanted.num_classes not in (None, len(base.classes)):
        manifest = manifest.replace(classes=names or default_classes(wanted.num_classes or 0))
    if size:
        # A network of fixed size is built anew for another one, which its family checks.
        manifest = manifest.replace(input_size=size) if manifest.fixed_size else manifest.resized(size)
    with blame(manifest.model, "its architecture is not valid", msgspec.ValidationError):
        return base if manifest == base else family_of(base).revise(manifest)


def load_selected(selection: Selection, ckpt: str | None, *, strict: bool = True) -> Model:
    """Without `ckpt` the weights are the published ones, unless the user may have meant their own."""
    if ckpt is None:
        for trained in (selection.folder / BEST, selection.folder / LATEST):
            if trained.is_file():
                raise LitedetError(f"this experiment has been trained; choose its weights with -c {trained} or -c coco")
        if selection.manifest is None:
            raise LitedetError("name a model with -n or -f, or give a checkpoint with -c")
    model = selection.applied(load_weights(ckpt or "coco", selection.manifest, strict=strict))
    manifest, count = model.manifest, len(model.manifest.classes)
    asked = len(selection.classes) if selection.classes else selection.num_classes
    if asked not in (None, count):
        raise LitedetError(f"{ckpt or 'coco'}: these weights have {count} classes, not the {asked} asked for")
    return Model(model.network, manifest.replace(classes=selection.classes or manifest.classes), model.extras)
