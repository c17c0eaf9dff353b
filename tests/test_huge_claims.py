"""Small files that claim huge sizes. Each command runs under a memory cap, and must name the file's own fault."""

import resource
import subprocess
import sys

import numpy as np
import onnx
import pytest
import torch
from forged import write_png_claiming
from onnx import TensorProto, helper, numpy_helper

from litedet.models.table import MODELS, build_network

pytestmark = pytest.mark.slow

CAP = 3 * 2**29


def text(content):
    return lambda path: path.write_text(content)


def cfg(side=416, filters=16):
    head = "[convolutional]\nfilters=6\nactivation=linear\n[yolo]\nclasses=1\nanchors=9,9\n"
    return text(f"[net]\nwidth={side}\nheight={side}\n" + f"[convolutional]\nfilters={filters}\n" * 2 + head)


def graph(side=64, filled=1, stored=(1,)):
    """Adds to its input a filled tensor and a stored one."""
    nodes = [
        helper.make_node("ConstantOfShape", ["size"], ["filled"]),
        helper.make_node("Sum", ["images", "filled", "stored"], ["output"]),
    ]
    constants = [
        numpy_helper.from_array(np.array([filled, 1, 1, 1]), "size"),
        TensorProto(name="stored", data_type=TensorProto.FLOAT, dims=stored, float_data=[0]),
    ]
    images, output = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)
        for name, shape in (("images", [1, 3, side, side]), ("output", None))
    )
    content = helper.make_graph(nodes, "claims", [images], [output], constants)
    model = helper.make_model(content, opset_imports=[helper.make_opsetid("", 11)], ir_version=7)
    return lambda path: onnx.save(model, path)


def hollow_checkpoint(path):
    """Every tensor has the right shape, and one stored value."""
    base = MODELS["yolox-l"].manifest
    manifest = base.replace(architecture=base.architecture | {"width": 2.0, "depth": 3.0})
    with torch.device("meta"):
        shapes = {key: value.shape for key, value in build_network(manifest).state_dict().items()}
    state = {key: torch.ones(()).expand(shape) for key, shape in shapes.items()}
    torch.save({"model": state, "litedet": manifest.to_json()}, path)


EXPORT = "export -c random -f {}"
CASES = [
    ("a.png", lambda path: write_png_claiming(path, 60_000), "predict -m MODEL -i {}", "pixels"),
    ("wide.cfg", cfg(filters=1_000_000), EXPORT, "the limit is"),
    ("large.cfg", cfg(side=2**20), EXPORT, "outside 32 to 8192"),
    ("wide.toml", text('model = "yolox-s"\nwidth = 4'), EXPORT, "width"),
    ("nested.toml", text("a = " + "[" * 100_000), EXPORT, "recursion"),
    ("nested.py", text("a = " + "(" * 100_000), EXPORT, "not a readable Exp file"),
    ("hollow.pth", hollow_checkpoint, "export -c {}", "fewer values"),
    ("input.onnx", graph(side=100_000), "predict -m {} -i PHOTO", "over the limit"),
    ("input.onnx", graph(side=100_000), "quantize {} --calib PHOTO -o q.onnx", "over the limit"),
    ("filled.onnx", graph(filled=2**33), "bench {}", "filled.onnx"),
    ("stored.onnx", graph(stored=(2**33, 1, 1, 1)), "bench {}", "stored.onnx"),
    ("nested.json", text('{"images": [], "a": ' + "[" * 1_000_000), "data check {}", "recursion"),
    ("data.yaml", text("names: " + "[" * 500_000), "data check {}", "recursion"),
    ("nested.xml", text("<a>" * 500_000 + "</a>" * 500_000), "data check {}", "not a VOC annotation"),
]


@pytest.mark.parametrize(("name", "make", "command", "cause"), CASES, ids=[case[0] for case in CASES])
def test_a_huge_claim_is_refused_within_a_memory_cap(tiny, tmp_path, name, make, command, cause):
    make(tmp_path / name)
    words = [{"{}": name, "MODEL": tiny.onnx, "PHOTO": tiny.photo}.get(word, word) for word in command.split()]
    result = subprocess.run(
        [sys.executable, "-m", "litedet", *words],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (CAP, CAP)),
    )
    (line,) = result.stderr.splitlines()
    assert result.returncode == 1 and name.partition(".")[0] in line and cause in line
    assert [path.name for path in tmp_path.rglob("*") if path.is_file()] == [name]
