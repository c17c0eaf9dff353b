"""The saved file against the unfused PyTorch model."""

from pathlib import Path

import numpy as np
import onnx

from litedet.core.boxes import centres_to_corners
from litedet.core.errors import LitedetError
from litedet.core.manifest import Manifest
from litedet.models.checkpoint import Model
from litedet.models.detector import TorchDetector
from litedet.runtime.decode import cell_priors, cell_rows, decode_boxes
from litedet.runtime.preprocess import network_input
from litedet.runtime.session import open_session

TOLERANCE = 1e-3  # of the largest raw value, or absolute where that is under 1


def check_parity(path: Path, model: Model, manifest: Manifest, image: np.ndarray) -> float:
    """The largest difference at the raw heads. The file's own output must also follow from those heads."""
    tensor = network_input(image, manifest)
    expected = TorchDetector(model).raw_maps(tensor)
    proto = onnx.load(path, format="protobuf")
    proto.graph.output.extend(onnx.ValueInfoProto(name=head.name) for head in manifest.heads)
    session = open_session(proto.SerializeToString())
    source = session.get_inputs()[0]
    batch = source.shape[0] if isinstance(source.shape[0], int) else 1
    outputs = session.run(None, {source.name: tensor.repeat(batch, axis=0)})
    results, heads = outputs[: -len(expected)], [raw[:1] for raw in outputs[-len(expected) :]]
    differences = [float(np.abs(got - wanted).max()) for got, wanted in zip(heads, expected, strict=True)]
    for head, difference, wanted in zip(manifest.heads, differences, expected, strict=True):
        if not difference <= TOLERANCE * max(float(np.abs(wanted).max()), 1):
            raise LitedetError(f"{path.name}: differs from the PyTorch model by {difference:.3g} at {head.name}")
    if not _follows_from(results, cell_rows(heads, manifest)[0], manifest):
        raise LitedetError(f"{path.name}: its output differs from its raw heads, decoded on the host")
    return max(differences)


def _follows_from(results: list[np.ndarray], rows: np.ndarray, manifest: Manifest) -> bool:
    boxes = decode_boxes(rows, cell_priors(manifest.heads, manifest.input_size), manifest.box_coding)
    if manifest.output in ("raw", "decoded"):
        wanted = np.hstack([boxes, rows[:, 4:]]) if manifest.output == "decoded" else rows
        return np.allclose(results[0][0], wanted, rtol=TOLERANCE, atol=TOLERANCE)
    # Near-ties can go either way in NMS, so each box need only be a real candidate, and the best one must be there.
    found = np.hstack(
        [
            result.reshape(-1, width)
            for result, width in zip(results, (6,) if len(results) == 1 else (5, 1), strict=True)
        ]
    )
    found = found[: manifest.thresholds.keep]
    corners, scores = centres_to_corners(boxes), rows[:, 4:5] * rows[:, 5:]
    for *box, score, label in found[found[:, 5] >= 0]:
        alike = np.abs(scores[:, int(label)] - score) <= TOLERANCE
        if not np.isclose(corners[alike], box, rtol=TOLERANCE, atol=0.1).all(axis=1).any():
            return False
    return bool(found[:, 4].max(initial=manifest.thresholds.conf) >= scores.max() - TOLERANCE)
