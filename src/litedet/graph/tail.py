"""What follows the raw heads: decoding, and NMS the way TI's devices do it."""

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import ShapeInferencePass

from litedet.core.manifest import CONF_TENSOR, IOU_TENSOR, KEEP_TENSOR, METADATA_KEY, Head, Manifest
from litedet.graph.edit import Builder, declare, set_outputs
from litedet.graph.network import Network, with_batch
from litedet.runtime.decode import MAX_LOG_SIZE, cell_priors

_UNUSED_ROW = np.array([[-1, -1, -1, -1, 0, -1]], np.float32)
_FLOAT, _INT64 = ir.DataType.FLOAT, ir.DataType.INT64


class Tail:
    """Builds on columns [B, channels, cells], which is the layout that NMS wants for scores."""

    def __init__(self, model: ir.Model, manifest: Manifest) -> None:
        self.add, self.manifest = Builder(model.graph, "tail"), manifest
        self.conf = self.add.constant([float(manifest.thresholds.conf)], CONF_TENSOR)
        self.iou = self.add.constant([float(manifest.thresholds.iou)], IOU_TENSOR)
        self.keep = self.add.constant([manifest.thresholds.keep], KEEP_TENSOR)
        model.metadata_props[METADATA_KEY] = manifest.to_json()

    def columns(self, raw: ir.Value, head: Head) -> ir.Value:
        """One raw map as [B, 5 + C, cells], the cells running by row, column and anchor."""
        width = self.manifest.row_width
        if len(head.anchors) > 1:
            raw = self.add("Transpose", self.add("Reshape", raw, [0, len(head.anchors), width, -1]), perm=[0, 2, 3, 1])
        return self.add("Reshape", raw, [0, width, -1])

    def probabilities(self, raw: ir.Value) -> ir.Value:
        return self.add("Clip", raw, 0.0, 1.0) if self.manifest.box_coding == "yolov1" else self.add("Sigmoid", raw)

    def passes(self, raw: ir.Value) -> ir.Value:
        """Where raw objectness is above the score threshold. A score is at most its objectness."""
        return self.add("Greater", self.probabilities(raw), self.conf)

    def positions(self, mask: ir.Value) -> ir.Value:
        """The flat indices at which `mask` holds."""
        return self.add("Reshape", self.add("NonZero", self.add("Reshape", mask, [-1])), [-1])

    def boxes(self, columns: ir.Value, priors: ir.Value) -> tuple[ir.Value, ir.Value]:
        """Centres and sizes, [B, 2, cells] each, in input pixels. `priors` is [5, cells], as in `cell_priors`."""
        add, coding = self.add, self.manifest.box_coding
        offsets, sizes = add.slice(columns, 0, 2, axis=1), add.slice(columns, 2, 4, axis=1)
        offsets = add("Sigmoid", offsets) if coding == "yolov3" else offsets
        sizes = add("Mul", sizes, sizes) if coding == "yolov1" else add("Exp", add("Clip", sizes, None, MAX_LOG_SIZE))
        centres = add("Mul", add("Add", offsets, add.slice(priors, 0, 2, axis=0)), add.slice(priors, 2, 3, axis=0))
        return centres, add("Mul", sizes, add.slice(priors, 3, 5, axis=0))

    def detections(self, columns: ir.Value, priors: ir.Value, batch: int | str = 1) -> ir.Value:
        """The best boxes of the given cells: [N, 6] for one image, else [B, keep, 6]."""
        add = self.add
        centres, sizes = self.boxes(columns, priors)
        halves = add("Mul", sizes, 0.5)
        corners = add("Concat", add("Sub", centres, halves), add("Add", centres, halves), axis=1)
        corners = add("Transpose", corners, perm=[0, 2, 1])
        chances = self.probabilities(add.slice(columns, 4, None, axis=1))
        scores = add("Mul", add.slice(chances, 0, 1, axis=1), add.slice(chances, 1, None, axis=1))
        picks = add("NonMaxSuppression", corners, scores, self.keep, self.iou, self.conf)  # image, class, cell
        picked_scores = add("GatherND", scores, picks)
        rows = add(
            "Concat",
            add("GatherND", corners, add("Gather", picks, [0, 2], axis=1)),
            add("Reshape", picked_scores, [-1, 1]),
            add("Cast", add.slice(picks, 1, 2, axis=1), to=_FLOAT),
            axis=1,
        )
        if batch != 1:
            return self._padded(rows, picks, picked_scores, add("Gather", add("Shape", scores), 0))
        count = add("Shape", picked_scores)
        count = add("Where", add("Less", count, self.keep), count, self.keep)
        return add("Gather", rows, add.node("TopK", picked_scores, count, outputs=2)[1])

    def _padded(self, rows: ir.Value, picks: ir.Value, scores: ir.Value, batch: ir.Value) -> ir.Value:
        add = self.add
        images = add("Reshape", add("Range", 0, batch, 1), [-1, 1])
        own = add("Where", add("Equal", images, add("Gather", picks, 0, axis=1)), scores, -1.0)
        # `keep` extra columns let TopK fill every image's rows; whatever scores -1 becomes the unused row.
        filler = add("Expand", -1.0, add("Where", [True, False], add("Shape", own), self.keep))
        best, order = add.node("TopK", add("Concat", own, filler, axis=1), self.keep, outputs=2)
        order = add("Where", add("Less", best, 0.0), 0, add("Add", order, 1))
        return add("Gather", add("Concat", _UNUSED_ROW, rows, axis=0), order)

    def outputs(self, rows: ir.Value, batch: int | str = 1) -> list[ir.Value]:
        """Detection rows as the graph outputs that the manifest asks for."""
        add = self.add
        shape: list[int | str] = ["boxes"] if batch == 1 else [batch, self.manifest.thresholds.keep]
        if self.manifest.output == "detections":
            return [declare(rows, "detections", [*shape, 6])]
        if batch == 1:
            rows, shape = add("Unsqueeze", rows, axes=[0]), [1, *shape]
        labels = add("Cast", add("Gather", rows, 5, axis=2), to=_INT64)
        return [declare(add.slice(rows, 0, 5, axis=2), "dets", [*shape, 5]), declare(labels, "labels", shape, _INT64)]


def with_tail(network: Network, manifest: Manifest, batch: int | str = 1) -> ir.Model:
    """A whole detector that returns what `manifest.output` says and carries that manifest."""
    model = with_batch(network.model, batch, manifest)
    tail = Tail(model, manifest)
    levels = [tail.columns(raw, head) for raw, head in zip(model.graph.outputs, manifest.heads, strict=True)]
    columns = tail.add("Concat", *levels, axis=2)
    priors = cell_priors(manifest.heads, manifest.input_size)
    finish = _all_cells if manifest.output in ("raw", "decoded") else _best_boxes
    set_outputs(model, finish(tail, columns, priors, batch))
    return ShapeInferencePass(strict_mode=False)(model).model


def _all_cells(tail: Tail, columns: ir.Value, priors: np.ndarray, batch: int | str) -> list[ir.Value]:
    add = tail.add
    decoded = tail.manifest.output == "decoded"
    boxes = tail.boxes(columns, add.constant(priors.T)) if decoded else [add.slice(columns, 0, 4, axis=1)]
    columns = add("Concat", *boxes, tail.probabilities(add.slice(columns, 4, None, axis=1)), axis=1)
    return [declare(add("Transpose", columns, perm=[0, 2, 1]), "output", [batch, len(priors), tail.manifest.row_width])]


def _best_boxes(tail: Tail, columns: ir.Value, priors: np.ndarray, batch: int | str) -> list[ir.Value]:
    add = tail.add
    objectness = add("Gather", columns, 4, axis=1)
    objectness = objectness if batch == 1 else add("ReduceMax", objectness, axes=[0])
    cells = tail.positions(tail.passes(objectness))
    rows = tail.detections(add("Gather", columns, cells, axis=2), add("Gather", priors.T, cells, axis=1), batch)
    return tail.outputs(rows, batch)
