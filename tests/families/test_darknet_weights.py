import contextlib
import struct

import numpy as np
import pytest
import torch
from families.small_networks import V1, V3, from_text, run, scrambled
from hypothesis import given, settings
from hypothesis import strategies as st

from litedet.core.classes import read_classes
from litedet.core.errors import LitedetError
from litedet.core.manifest import IMAGENET
from litedet.models.checkpoint import Model
from litedet.models.darknet.cfg import manifest_from_cfg
from litedet.models.darknet.save import write_companions
from litedet.models.darknet.weights import load_darknet, save_darknet
from litedet.models.table import MODELS
from litedet.runtime.decode import cell_priors, cell_rows, decode_boxes

NEW_HEADER, OLD_HEADER = struct.pack("<3iq", 0, 2, 5, 32013312), struct.pack("<4i", 0, 1, 0, 640)
V3_VALUES = [4 * (27 + 4), 4 * (18 + 1), 14 * (4 + 1), 7 * (8 + 1)]
V1_VALUES = [4 * (27 + 4), 6 * (64 + 4), 52 * (6 + 1)]


def counting(path, count, header=NEW_HEADER):
    path.write_bytes(header + np.arange(count, dtype="<f4").tobytes())
    return path


def first_values(unit):
    return {key: int(value.flatten()[0]) for key, value in unit.state_dict().items() if value.is_floating_point()}


@pytest.mark.parametrize("header", [NEW_HEADER, OLD_HEADER])
def test_values_land_where_darknet_puts_them(tmp_path, header):
    model = load_darknet(counting(tmp_path / "m.weights", sum(V1_VALUES), header), from_text(tmp_path, V1))
    convolution, hidden, last = map(first_values, model.network.units())
    assert convolution == {"bn.bias": 0, "bn.weight": 4, "bn.running_mean": 8, "bn.running_var": 12, "conv.weight": 16}
    assert hidden == {
        "bn.bias": 124,
        "conv.weight": 130,
        "bn.weight": 514,
        "bn.running_mean": 520,
        "bn.running_var": 526,
    }
    assert last == {"conv.bias": 532, "conv.weight": 584}


@pytest.mark.parametrize("text", [V3, V1], ids=["v3", "v1"])
def test_darknets_three_files_hold_the_whole_model(tmp_path, text):
    manifest = from_text(tmp_path, text)
    model = scrambled(manifest.replace(classes=('a "b"', "=1+1", "[net]", "../x")))
    model.network.to(memory_format=torch.channels_last)
    write_companions(tmp_path / "best.pth", model.network, model.manifest)
    described = manifest_from_cfg(tmp_path / "best.cfg", read_classes(tmp_path / "best.names"))
    again = load_darknet(tmp_path / "best.weights", described)
    assert again.manifest == model.manifest.replace(model="best", weights="trained")
    torch.testing.assert_close(run(again.network, (64, 64)), run(model.network, (64, 64)))


def test_a_model_that_darknet_would_feed_wrongly_is_not_saved(tmp_path):
    model = scrambled(from_text(tmp_path, V1).replace(preprocess=IMAGENET))
    with pytest.raises(LitedetError, match="RGB / 255"):
        save_darknet(tmp_path / "m.weights", model)
    write_companions(tmp_path / "m.pth", model.network, model.manifest)
    assert not list(tmp_path.glob("m.*"))


@pytest.mark.parametrize(("extra", "size"), [(-1, "1,348"), (1, "1,356")])
@pytest.mark.parametrize("partial", [False, True])
def test_a_wrong_length_gives_both_sizes(tmp_path, extra, size, partial):
    path = counting(tmp_path / "m.weights", sum(V3_VALUES) + extra)
    with pytest.raises(LitedetError, match=rf"m\.weights: is {size} bytes, but net with classes=2 needs 1,352$"):
        load_darknet(path, from_text(tmp_path, V3), partial=partial)


def test_the_first_layers_alone_serve_only_for_training(tmp_path):
    manifest, path = from_text(tmp_path, V3), counting(tmp_path / "m.conv.3", sum(V3_VALUES[:2]))
    with pytest.raises(LitedetError, match="only the first layers"):
        load_darknet(path, manifest)
    model = load_darknet(path, manifest, partial=True)
    _, second, head, _ = model.network.units()
    assert first_values(second) == {"conv.bias": 124, "conv.weight": 128}
    assert head.conv.weight.abs().max() < 1
    assert model.manifest.weights == "random"


def test_weights_for_other_classes_are_recognised(tmp_path):
    manifest = from_text(tmp_path, V3)
    save_darknet(tmp_path / "m.weights", scrambled(manifest.replace(classes=tuple("abcde"))))
    with pytest.raises(LitedetError, match="that length fits classes=5"):
        load_darknet(tmp_path / "m.weights", manifest)
    assert len(load_darknet(tmp_path / "m.weights", manifest, partial=True).manifest.classes) == 5


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "too short"),
        (b"<!DOCTYPE html><html>", "not a Darknet weights file"),
        (NEW_HEADER + np.full(sum(V3_VALUES), np.nan, "<f4").tobytes(), "NaN"),
        (NEW_HEADER + np.full(sum(V3_VALUES), -1, "<f4").tobytes(), "negative variances"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_files_that_hold_no_usable_weights(tmp_path, content, message):
    (tmp_path / "m.weights").write_bytes(content)
    with pytest.raises(LitedetError, match=message):
        load_darknet(tmp_path / "m.weights", from_text(tmp_path, V3))


def test_yolox_takes_no_darknet_weights(tmp_path):
    with pytest.raises(LitedetError, match="not yolox-s"):
        load_darknet(counting(tmp_path / "m.weights", 1), MODELS["yolox-s"].manifest)


@pytest.mark.parametrize(("name", "size"), [("yolov3", "248,007,048"), ("yolov3-tiny", "35,434,956")])
def test_built_in_models_need_the_length_of_the_published_files(tmp_path, name, size):
    with pytest.raises(LitedetError, match=f"needs {size}"):
        load_darknet(counting(tmp_path / "m.weights", 1), MODELS[name].manifest)


@settings(max_examples=150)
@given(
    st.integers(0, 24) | st.integers(0, 1400), st.binary(max_size=8), st.none() | st.integers(0, 1400), st.booleans()
)
def test_damaged_weights_are_refused_or_finite(tmp_path_factory, place, noise, length, partial):
    folder = tmp_path_factory.getbasetemp()
    content = bytearray(counting(folder / "m.weights", sum(V3_VALUES)).read_bytes())
    content[place : place + len(noise)] = noise
    (folder / "m.weights").write_bytes(content[:length])
    with contextlib.suppress(LitedetError):
        model = load_darknet(folder / "m.weights", from_text(folder, V3), partial=partial)
        assert all(tensor.isfinite().all() for tensor in model.network.state_dict().values())


@pytest.fixture(scope="module")
def fastest(shared) -> Model:
    manifest = manifest_from_cfg(shared / "weights/yolo-fastest-1.1.cfg")
    return load_darknet(shared / "weights/yolo-fastest-1.1.weights", manifest)


def test_outputs_equal_those_of_opencvs_reader(shared, fastest):
    reference, manifest = np.load(shared / "reference/yolo_fastest_dog.npz"), fastest.manifest
    with torch.no_grad():
        rows = cell_rows([raw.numpy() for raw in fastest.network(torch.tensor(reference["images"]) / 255)], manifest)[0]
    boxes = decode_boxes(rows[:, :4], cell_priors(manifest.heads, manifest.input_size), manifest.box_coding)
    np.testing.assert_allclose(boxes / 320, reference["boxes_cxcywh"], atol=1e-4)
    np.testing.assert_allclose(rows[:, 4], reference["objectness"], atol=1e-4)


def test_real_weights_save_back_unchanged(shared, fastest, tmp_path):
    save_darknet(tmp_path / "m.weights", fastest)
    assert (tmp_path / "m.weights").read_bytes()[20:] == (shared / "weights/yolo-fastest-1.1.weights").read_bytes()[20:]
