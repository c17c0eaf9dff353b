import numpy as np
import onnx
import pytest
from lively import assert_same, frames, lively

from litedet import Detector, LitedetError
from litedet.core.manifest import Thresholds
from litedet.graph.io import save_graph
from litedet.graph.network import load_network
from litedet.graph.tail import with_tail
from litedet.models.detector import TorchDetector
from litedet.models.trace import trace_network


@pytest.fixture(scope="module")
def model():
    return lively()


@pytest.fixture(scope="module")
def network(model):
    return trace_network(model)


@pytest.fixture
def saved(network, tmp_path):
    def save(output="detections", batch=1, foreign=False, **thresholds):
        graph = with_tail(network, network.manifest.replace(output=output, thresholds=Thresholds(**thresholds)), batch)
        if foreign:
            graph.metadata_props.clear()
        save_graph(graph, path := tmp_path / "m.onnx")
        onnx.checker.check_model(path, full_check=True)
        return path

    return save


@pytest.mark.parametrize("foreign", [False, True])
@pytest.mark.parametrize("batch", [1, 2, "batch"])
@pytest.mark.parametrize("output", ["raw", "decoded", "detections", "dets_labels"])
def test_every_kind_of_file_gives_the_checkpoints_boxes(model, saved, output, batch, foreign):
    detector, photos = Detector(saved(output, batch, foreign)), frames(model.manifest, 5)
    assert detector.manifest.output == output
    photos[2] = np.zeros((50, 70, 3), np.uint8)
    expected = [TorchDetector(model)(photo) for photo in photos]
    assert len(expected[0]) > 10
    for count in (1, 2, 5):
        for found, wanted in zip(detector.batch(photos[:count]), expected, strict=False):
            assert_same(found, wanted)


@pytest.mark.parametrize("batch", [1, 3])
def test_the_cap_keeps_each_images_best(model, saved, batch):
    photos = frames(model.manifest, 3)
    for found, photo in zip(Detector(saved(batch=batch, keep=5)).batch(photos), photos, strict=True):
        assert_same(found, TorchDetector(model)(photo)[:5])


@pytest.mark.parametrize("batch", [1, 2])
def test_no_hits_give_no_rows_or_unused_ones(saved, batch):
    (rows,) = Detector(saved(batch=batch, conf=1.0)).infer(np.zeros((batch, 3, 96, 128), np.float32))
    assert rows.shape == ((0, 6) if batch == 1 else (2, 200, 6))
    assert (rows == [-1, -1, -1, -1, 0, -1]).all()


@pytest.mark.parametrize("batch", [1, 2])
@pytest.mark.parametrize("wanted", [Thresholds(0.05, 0.5, 200), Thresholds(0.2, 0.9, 50), Thresholds(0.6, 0.5, 2)])
def test_thresholds_given_to_the_detector_really_apply(model, saved, wanted, batch):
    photo = frames(model.manifest, 1)[0]
    # 0.5 is also a constant of the tail, with which ONNXRuntime might merge the thresholds.
    detector = Detector(
        saved(batch=batch, conf=0.5, iou=0.5, keep=3), conf=wanted.conf, iou=wanted.iou, keep=wanted.keep
    )
    assert_same(detector(photo), TorchDetector(model, wanted)(photo))


def test_megviis_heads_are_rebuilt_as_raw_logits(shared):
    network = load_network(shared / "weights" / "yolox_nano.onnx")
    assert network.source_heads is None
    assert [tuple(head.shape) for head in network.model.graph.outputs] == [(1, 85, side, side) for side in (52, 26, 13)]
    assert all(
        part.producer().op_type == "Conv" for head in network.model.graph.outputs for part in head.producer().inputs
    )


def test_a_conflicting_size_is_refused(saved):
    with pytest.raises(LitedetError, match="takes 96,128 images, not 640,640"):
        Detector(saved(), input_size=(640, 640))
