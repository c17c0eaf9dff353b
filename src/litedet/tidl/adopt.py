"""TI's files for a YOLOX that some other tool exported."""

import logging
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from litedet.core.classes import read_classes
from litedet.core.errors import LitedetError
from litedet.core.files import refuse_overwrite, staged, write_text
from litedet.core.manifest import Manifest
from litedet.core.targets import Target
from litedet.graph.io import save_graph
from litedet.graph.network import Network, load_network
from litedet.graph.tail import with_tail
from litedet.runtime.tidl import MODEL_FOLDER
from litedet.tidl.bundle import write_bundle
from litedet.tidl.check import check_model
from litedet.tidl.prototxt import prototxt_text
from litedet.tidl.view import GraphView, static

log = logging.getLogger(__name__)
Layout = Literal["detections", "dets_labels"]


def adopt_model(
    model: Path,
    output: Path,
    *,
    conf: float | None = None,
    iou: float | None = None,
    layout: Layout | None = None,
    classes: Path | None = None,
    target: Target | None = None,
    calibration: Sequence[Path] = (),
) -> tuple[Path, Path]:
    """Write a prototxt for `model`, and return the ONNX file that it fits and its own path.

    An `output` that ends in .prototxt leaves the model as it is where its graph allows. Otherwise a copy with raw
    heads and a new tail is written too. With `target`, `output` is the folder for TI's tools.
    """
    suffix = output.suffix.lower()
    if target and suffix in (".onnx", ".prototxt"):
        raise LitedetError(f"{output}: with a target the output is a folder")
    network = load_network(model, classes)
    found = network.manifest
    if classes:
        read_classes(classes, len(found.classes))  # a file with NMS inside shows its class count only at the heads
    height, width = found.input_size
    log.info("%s: %d classes, %d heads, input %d,%d", model, len(found.classes), len(found.heads), height, width)
    kind = layout or ("dets_labels" if found.output == "dets_labels" else "detections")
    manifest = found.replace(output=kind, thresholds=found.thresholds.updated(conf, iou))
    if target:
        return _write_folder(model, network, manifest, output, target, calibration)
    stem = output if suffix in (".onnx", ".prototxt") else output / model.name
    copy, prototxt = stem.with_suffix(".onnx"), stem.with_suffix(".prototxt")
    if suffix == ".prototxt":
        graph = GraphView(model)
        cause = _why_rewritten(graph, network, manifest)
        if cause is None:
            refuse_overwrite([prototxt], [model])
            write_text(prototxt, prototxt_text(manifest, [value.name for value in graph.outputs], network.source_heads))
            return model, prototxt
        if copy.exists():
            raise LitedetError(f"{model}: {cause}, so it needs a rewritten copy, and {copy} exists; pass -o NEW.onnx")
    refuse_overwrite([copy, prototxt], [model])
    with staged(copy.parent, copy.name) as stage:
        _write_pair(network, manifest, stage / copy.name)
    return copy, prototxt


def _why_rewritten(graph: GraphView, network: Network, manifest: Manifest) -> str | None:
    if network.source_heads is None:
        return "has no raw head tensors"
    if network.manifest.output != manifest.output:
        return f"does not end in the {manifest.output} layout"
    if graph.shape(graph.inputs[0].name) != (1, 3, *manifest.input_size):
        return "does not take one image of a fixed size"
    if not all(static(graph.stored_shapes.get(head)) for head in network.source_heads):
        return "stores no shapes"
    return None


def _write_pair(network: Network, manifest: Manifest, path: Path) -> tuple[Path, Path]:
    graph = with_tail(network, manifest)
    write_text(path.with_suffix(".prototxt"), prototxt_text(manifest, [str(v.name) for v in graph.graph.outputs]))
    save_graph(graph, path)
    return path, path.with_suffix(".prototxt")


def _write_folder(
    model: Path, network: Network, manifest: Manifest, folder: Path, target: Target, calibration: Sequence[Path]
) -> tuple[Path, Path]:
    with tempfile.TemporaryDirectory() as scratch:
        pair = _write_pair(network, manifest, Path(scratch, model.name).with_suffix(".onnx"))
        findings = check_model(*pair, target)
        # The folder's options are those of a float model.
        if blocking := [finding for finding in findings if finding.blocking or finding.rule == "quantized"]:
            raise LitedetError(f"{model}: breaks {len(blocking)} rule(s) of {target.name}, first: {blocking[0]}")
        for finding in findings:
            log.warning("%s", finding)
        with staged(folder, "bundle") as stage:
            write_bundle(stage, *pair, manifest, target, calibration)
            refuse_overwrite([folder / file.relative_to(stage) for file in stage.rglob("*")], [model, *calibration])
    return folder / MODEL_FOLDER / pair[0].name, folder / MODEL_FOLDER / pair[1].name
