"""A stand-in for TI's two ONNXRuntime providers. It enforces their documented protocol and compiles nothing.

`python tidl_stand_in.py SCRIPT ...` runs a script under it; STAND_IN_FAULT picks a way for the compiler to fail.
"""

import json
import os
import runpy
import signal
import sys
from pathlib import Path

import numpy as np
import onnxruntime as ort

COMPILER, DEVICE, CPU = "TIDLCompilationProvider", "TIDLExecutionProvider", "CPUExecutionProvider"
PROTOTXT = "object_detection:meta_layers_names_list"
RealSession = ort.InferenceSession


class StandIn:
    def __init__(self, model, options, provider):
        self.cpu = RealSession(str(model), providers=[CPU])
        self.model, self.options, self.provider = model, options, provider
        self.artifacts = Path(options["artifacts_folder"])

    def __getattr__(self, name):
        return getattr(self.cpu, name)

    def get_providers(self):
        return [CPU] if os.environ.get("STAND_IN_FAULT") == "fallback" else [self.provider, CPU]


class Compiler(StandIn):
    def __init__(self, model, options):
        super().__init__(model, options, COMPILER)
        assert Path(options["tidl_tools_path"]).is_dir()
        assert not list(self.artifacts.iterdir()), "the artifacts folder must exist and be empty"
        assert options["object_detection:meta_arch_type"] in (4, 6)
        self.prototxt, self.frames = Path(options[PROTOTXT]).read_text(), []

    def run(self, names, feed):
        assert len(self.frames) < self.options["advanced_options:calibration_frames"], "one run too many"
        self.frames += feed.values()
        if len(self.frames) == self.options["advanced_options:calibration_frames"]:
            self._finish(os.environ.get("STAND_IN_FAULT"))
        return self.cpu.run(names, feed)

    def _finish(self, fault):
        (self.artifacts / "allowedNode.txt").write_text("0\n")
        if fault == "quits":
            os._exit(0)
        (self.artifacts / "subgraph_0_tidl_net.bin").write_text("" if fault == "empty" else self.prototxt)
        if fault == "crashes":
            os.kill(os.getpid(), signal.SIGKILL)
        (self.artifacts / "options.json").write_text(json.dumps(self.options))
        np.save(self.artifacts / "frames.npy", np.concatenate(self.frames))


class Device(StandIn):
    """Runs the graph up to the heads, and the reference post-processing in place of its tail."""

    def __init__(self, model, options):
        super().__init__(model, options, DEVICE)
        assert "tidl_tools_path" in options
        self.layer, self.heads = open_heads(model, self.artifacts / "subgraph_0_tidl_net.bin")

    def run(self, names, feed):
        from litedet.tidl.device import device_outputs

        return list(device_outputs(self.layer, self.heads(feed)).values())


def open_heads(model, prototxt):
    """The prototxt's layer, and a function from a feed to the tensors that it names."""
    import onnx

    from litedet.tidl.schema import read_prototxt

    (layer,), _ = read_prototxt(prototxt)
    names = [level.input for level in layer.yolo_param]
    graph = onnx.load(model)
    graph.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, names))
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    session = RealSession(graph.SerializeToString(), options, providers=[CPU])
    return layer, lambda feed: dict(zip(names, session.run(names, feed), strict=True))


def _open(model, sess_options=None, providers=None, provider_options=None, **more):
    kind = {COMPILER: Compiler, DEVICE: Device}.get(providers[0])
    if kind is None:
        return RealSession(model, sess_options, providers, provider_options, **more)
    assert (providers[1:], provider_options[1:]) == ([CPU], [{}])
    return kind(model, provider_options[0])


def install(set_attribute=setattr):
    set_attribute(ort, "InferenceSession", _open)
    set_attribute(ort, "get_available_providers", lambda: [DEVICE, COMPILER, CPU])


if __name__ == "__main__":
    install()
    sys.modules["litedet"] = None  # TI's host has none
    del sys.argv[0]
    runpy.run_path(sys.argv[0], run_name="__main__")
