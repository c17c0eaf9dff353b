"""Other people's quantizers and runtimes, given our pre- and post-processing."""

import os

os.environ |= {"OPENVINO_TELEMETRY_OPTOUT": "1", "NNCF_CI": "1", "ORT_DISABLE_TELEMETRY": "1"}

import time
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

import nncf
import numpy as np
import openvino as ov
from onnxruntime import quantization

from litedet import Detections
from litedet.core.manifest import Manifest, Size, Thresholds
from litedet.graph.io import save_graph
from litedet.graph.network import load_network
from litedet.quant.quantize import upgraded
from litedet.runtime.decode import detect_in_maps
from litedet.runtime.images import read_image
from litedet.runtime.preprocess import fit_frame, network_input, to_photo, to_tensor
from litedet.runtime.session import open_session

Run = Callable[[np.ndarray], Sequence[np.ndarray]]  # the input tensor -> raw maps


class _Reader(quantization.CalibrationDataReader):
    def __init__(self, inputs: list[np.ndarray]) -> None:
        self._feeds = ({"images": tensor} for tensor in inputs)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._feeds, None)


class Peers:
    """The network of one of our FP32 files, up to its raw heads, as each peer quantizes it."""

    def __init__(self, model: Path, calibration: Sequence[Path], folder: Path) -> None:
        network = upgraded(load_network(model))
        self.manifest, self._images, self._folder = network.manifest, calibration, folder
        self.float = folder / "network.onnx"
        save_graph(network.model, self.float)

    def _inputs(self) -> list[np.ndarray]:
        return [network_input(read_image(path), self.manifest) for path in self._images]

    def nncf(self) -> tuple[ov.Model, float]:
        """With the MIXED preset, its most accurate here; and the seconds that it took."""
        start = time.perf_counter()
        # convert_model fuses SiLU and biases first. Without that, NNCF is far less accurate on Megvii's nano.
        model, data = ov.convert_model(self.float), nncf.Dataset(self._inputs())
        model = nncf.quantize(model, data, preset=nncf.QuantizationPreset.MIXED, subset_size=len(self._images))
        return model, time.perf_counter() - start

    def quantize_static(self) -> Path:
        quantization.quantize_static(self.float, path := self._folder / "static.onnx", _Reader(self._inputs()))
        return path


def on_openvino(model: ov.Model | Path, threads: int) -> Run:
    """Compiled anew for each frame size, which is quicker than one model with dynamic sizes."""
    core = ov.Core()
    source = ov.convert_model(model) if isinstance(model, Path) else model
    # Where the CPU has bfloat16, OpenVINO would use it in place of FP32. Its INT8 runs as fast either way.
    settings = {"INFERENCE_NUM_THREADS": threads, "PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "f32"}

    @cache
    def request(shape: Size) -> ov.InferRequest:
        sized = source.clone()
        sized.reshape(list(shape))
        return core.compile_model(sized, "CPU", settings).create_infer_request()

    return lambda tensor: request(tensor.shape).infer([tensor], share_inputs=True, share_outputs=True).to_tuple()


def on_onnxruntime(model: Path, threads: int) -> Run:
    session = open_session(model, threads)
    return lambda tensor: session.run(None, {"images": tensor})


def detector(
    run: Run, manifest: Manifest, thresholds: Thresholds, trim: bool = False
) -> Callable[[np.ndarray], Detections]:
    def detect(photo: np.ndarray) -> Detections:
        frame, zoom = fit_frame(
            photo, manifest.input_size, manifest.preprocess, manifest.side_multiple if trim else None
        )
        maps = [raw[0] for raw in run(to_tensor(frame[None], manifest.preprocess))]
        return to_photo(detect_in_maps(maps, manifest, thresholds), zoom, photo.shape[:2])

    return detect
