"""The `--fast` step of export: build the sparse detector, and keep its gates only if they are shown to be safe."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import cv2
import numpy as np

from litedet.core.errors import LitedetError
from litedet.core.manifest import Manifest
from litedet.export.gate_fit import fit_gates, gated_levels
from litedet.export.int8 import Int8Result
from litedet.graph.fast import ALL_STEPS, costly_levels, fast_graph, integer_network
from litedet.graph.gate import Gate
from litedet.graph.io import save_graph
from litedet.graph.network import Network
from litedet.quant.compare import answers
from litedet.runtime.bench import time_models
from litedet.runtime.decode import select_detections
from litedet.runtime.detector import Detector
from litedet.runtime.images import read_image
from litedet.runtime.preprocess import fit_frame

GATE_RECALL = 0.995
_FEWEST_DETECTIONS = 100  # fewer cannot show that recall
_SAME_BOX = 0.9  # IoU


def write_fast(
    network: Network, manifest: Manifest, int8: Int8Result | None, photo: np.ndarray, output: Path
) -> dict[str, object]:
    """Returns the report's section. It is INT8 if it can be, unless float layers make FP32 the quicker on this CPU."""
    manifest = manifest.replace(output="detections")
    section = _write(network, manifest, int8, photo, output)
    if int8 and int8.quantization.float_layers:
        rival = output.with_name(f".fp32-{output.name}")
        other = _write(network, manifest, None, photo, rival)
        mixed, floating = (timed.stages["total"].median for timed in time_models([output, rival], [photo], None, 30))
        if floating < mixed:
            rival.replace(output)
            return other | {"reason": "FP32 is quicker here than this model's mixed INT8"}
        rival.unlink()
    return section


def _write(
    network: Network, manifest: Manifest, int8: Int8Result | None, photo: np.ndarray, output: Path
) -> dict[str, object]:
    dense = int8.quantization.network(int8.source) if int8 else network
    folded = integer_network(dense)
    save_graph(fast_graph(folded, manifest, {}), output)
    _check_against_dense(output, dense, manifest, photo)
    levels, precision = gated_levels(folded), {"precision": "int8" if int8 else "fp32"}
    if not costly_levels(folded.model, ALL_STEPS.sparse_above):
        return {**precision, "head": "dense", "reason": "this model has no towers worth skipping"}
    if not int8:
        return {**precision, "head": "exact", "reason": "a gate needs --calib images"}
    if not levels or manifest.weights == "random":
        return {**precision, "head": "exact", "reason": "these towers are too cheap, float or untrained for a gate"}
    gates = fit_gates(folded, manifest, levels, int8.calibration.fitting, int8.calibration.held_out)
    return {**precision, **_try_gates(folded, manifest, gates, int8.calibration.held_out, output)}


def _check_against_dense(path: Path, dense: Network, manifest: Manifest, photo: np.ndarray) -> None:
    frame = fit_frame(photo, manifest.input_size, manifest.preprocess)[0]
    expected = select_detections(next(answers(dense.model, manifest, [frame])), manifest, manifest.thresholds)[:, 4]
    actual = Detector(path).infer(frame[None])[0][:, 4]
    # Mixed precision lets float sums in another order flip a rounding, so the scores are not held to the last digit.
    best = [scores.max(initial=manifest.thresholds.conf) for scores in (expected, actual)]
    if not abs(best[0] - best[1]) <= 0.05:
        raise LitedetError(f"{path.name}: its best score is {best[1]:.3f} where the dense graph gives {best[0]:.3f}")


def _try_gates(
    network: Network, manifest: Manifest, gates: Mapping[int, Gate], images: Sequence[Path], output: Path
) -> dict[str, object]:
    """`output` holds the exact head, which is what the gated one gives with its gates open."""
    trial = output.with_name(f".gated-{output.name}")
    save_graph(fast_graph(network, manifest, gates), trial)
    exact, gated = Detector(output), Detector(trial)
    kept = [match for view in _unseen_views(images) for match in exact(view).found_in(gated(view), _SAME_BOX)]
    recall = float(np.mean(kept)) if kept else 0.0
    if gates and len(kept) >= _FEWEST_DETECTIONS and recall >= GATE_RECALL:
        trial.replace(output)
        return {"head": "gated", "gate_recall": recall, "detections_checked": len(kept)}
    trial.unlink()
    shown = f"the gate kept {sum(kept)} of {len(kept)} held-out detections"
    return {
        "head": "exact",
        "reason": f"{shown}, which does not show a recall of {GATE_RECALL:.1%}; give more --calib images",
    }


def _unseen_views(images: Sequence[Path]) -> Iterator[np.ndarray]:
    """The held-out images mirrored, and from farther away: views that set neither the gate nor its threshold."""
    for path in images:
        image = read_image(path)
        yield cv2.flip(image, 1)
        margin = max(image.shape) // 4
        yield cv2.copyMakeBorder(image, margin, margin, margin, margin, cv2.BORDER_REFLECT)
