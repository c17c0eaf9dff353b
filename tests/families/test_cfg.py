import contextlib
import re

import pytest
import torch
from families.small_networks import V1, V3, from_text, run
from hypothesis import given, settings
from hypothesis import strategies as st

from litedet.core.classes import COCO_CLASSES
from litedet.core.errors import LitedetError
from litedet.core.manifest import Head, Manifest
from litedet.models.checkpoint import Model, load_checkpoint, save_checkpoint, untrained
from litedet.models.darknet.cfg import manifest_from_cfg
from litedet.models.darknet.layers import Architecture
from litedet.models.darknet.save import cfg_text
from litedet.models.table import MODELS, build_network

BUILT_IN = [name for name, spec in MODELS.items() if spec.manifest.family != "yolox"]


def layers(manifest):
    return Architecture.of(manifest.architecture).layers


def test_heads_come_from_the_masks_and_the_shapes(tmp_path):
    manifest = from_text(tmp_path, V3, ("nut", "bolt"))
    assert manifest.heads == (Head(32, ((16, 16), (64, 32))), Head(16, ((4, 6),)))
    assert (manifest.family, manifest.classes, manifest.fixed_size) == ("yolov3", ("nut", "bolt"), False)
    assert Manifest.from_json(manifest.to_json(), "test") == manifest
    maps = run(untrained(manifest).network, (64, 96))
    assert [tuple(raw.shape) for raw in maps] == [(2, 14, 2, 3), (2, 7, 4, 6)]


def test_width_and_height_keep_their_places(tmp_path):
    assert from_text(tmp_path, V3.replace("width=64", "width=128")).input_size == (64, 128)


def test_darknet_stretches_unless_the_cfg_says_otherwise(tmp_path):
    assert from_text(tmp_path, V3).preprocess.resize == "stretch"
    assert from_text(tmp_path, V3.replace("[net]", "[net]\nletter_box=1")).preprocess.resize == "letterbox"


def test_a_network_that_only_fits_its_own_size_says_so(tmp_path):
    text = "[net]\nwidth=64\nheight=64\n[convolutional]\nfilters=6\nsize=63\nactivation=linear\n"
    assert from_text(tmp_path, text + "[yolo]\nanchors=5,5\nclasses=1").fixed_size


@pytest.mark.parametrize(
    "respell",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.upper(),
        lambda text: text.replace("=", "\t= ").replace("\n", "  \n\n  "),
        lambda text: "# my network\n; by me\n" + text.replace("\n", " # note\n"),
        lambda text: text.replace("[convolutional]", "[conv]").replace("[maxpool]", "[max]"),
        lambda text: text.replace("layers=-3", "layers=5,").replace("from=-3", "from=1\nfrom=1"),
        lambda text: text.replace("num=3", "num=3\njitter=.3\nscale_x_y=1.00\niou_loss=ciou"),
    ],
)
def test_other_spellings_give_the_same_model(tmp_path, respell):
    assert from_text(tmp_path, respell(V3)) == from_text(tmp_path, V3)


@pytest.mark.parametrize(
    ("text", "old", "new", "message"),
    [
        (V3, "[dropout]", "[reorg]", ":24: [reorg] is not a section"),
        (V3, "[dropout]", "[local]", ":24: [local] is a locally connected layer"),
        (V3, "groups=2", "stride_x=2", ":19: [convolutional] stride_x=2 is a setting that litedet does not know"),
        (V3, "groups=2", "dilation=2", ":19: [convolutional] dilation=2 is not supported"),
        (V3, "groups=2", "groups=3", ":17: layer 2 [convolutional] cannot share 4 inputs"),
        (V3, "groups=2", "groups=0", ":19: [convolutional] groups=0 is out of range"),
        (V3, "groups=2", "groups=1.5", ":19: [convolutional] groups=1.5 must be a whole number"),
        (V3, "groups=2", "filters=8", ":18: [convolutional] filters=4 is set again, differently, on line 19"),
        (V3, "groups=2", "groups 2", ":19: expected a [section] or a key=value setting"),
        (V3, "=relu", "=selu", ":22: [convolutional] activation=selu is not supported"),
        (V3, "=.25", "=0,25", ":25: [dropout] probability=0,25 must be one number"),
        (V3, "from=-3", "from=-4", ":27: layer 4 [shortcut] adds maps of different shapes"),
        (V3, "from=-3", "from=9", ":28: [shortcut] from=9 must name layers before this one"),
        (V3, "layers=-3", "layers=-3\ngroups=2", ":47: [route] groups=2 is not supported"),
        (V3, "layers=-3", "layers=-1", ":45: layer 8 [route] takes the output of the head"),
        (V3, "-1, 4", "-1, 0", ":51: layer 10 [route] joins maps of different sizes"),
        (V3, "mask=0", "mask=3", ":59: [yolo] mask=3 must choose"),
        (V3, "mask=0", "mask=0\nscale_x_y=1.05", ":60: [yolo] scale_x_y=1.05 is not supported"),
        (V3, "mask=0", "mask=0\nnew_coords=1", ":60: [yolo] new_coords=1 is not supported"),
        (V3, "num=3", "num=4", ":40: [yolo] anchors=4,6,16,16,64,32 must be 4 pairs"),
        (V3, "classes=2", "classes=1", ":34: layer 6 [convolutional] has 14 outputs, but the head after it needs 12"),
        (V3, "height=64", "height=1080", "use 1088 or 1056"),
        (V3, "height=64", "height=64\nchannels=1", ":4: [net] channels=1 is not supported"),
        (V3, "height=64\n", "", ":1: [net] needs the setting height"),
        (V3, "[net]", "My network\n[net]", ":1: expected the [net] section"),
        (V3, V3, "", "not a Darknet cfg file"),
        (V1, "sqrt=1", "", ":26: [detection] is not supported; litedet needs sqrt=1"),
        (V1, "sqrt=1", "sqrt=1\nsoftmax=1", ":32: [detection] softmax=1 is not supported"),
        (V1, "output=52", "output=1470", ":22: layer 3 [connected] has 1470 outputs, but the head after it needs 52"),
    ],
    ids=lambda value: value[:30] if "[net]\nw" not in value else "",
)
def test_what_would_be_misread_is_refused_by_line(tmp_path, text, old, new, message):
    with pytest.raises(LitedetError, match=r"net\.cfg.*" + re.escape(message)):
        from_text(tmp_path, text.replace(old, new))


def test_class_names_must_be_as_many_as_the_classes(tmp_path):
    with pytest.raises(LitedetError, match="classes=2 does not agree with the 3 class names"):
        from_text(tmp_path, V3, ("a", "b", "c"))


def test_head_width_follows_from_the_classes():
    with torch.device("meta"):
        maps = build_network(MODELS["yolov3-tiny"].manifest.replace(classes=("one",)))(torch.empty(1, 3, 64, 64))
    assert [raw.shape[1] for raw in maps] == [18, 18]


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        ("[convolutional]\nfilters=1000000\nsize=63\npad=1\n", "weights; the limit is 500,000,000"),
        ("[convolutional]\nfilters=99999999999\n", "must be a whole number below"),
        ("[connected]\noutput=1000000\n", "weights; the limit is 500,000,000"),
        ("[upsample]\nstride=64\n" * 2, "values; the limit is 2,147,483,648"),
        ("[dropout]\n" + "[route]\nlayers=-1,-1\n" * 40, "values; the limit is 2,147,483,648"),
        ("[dropout]\n" * 5000, "past the limit of 2,000 layers"),
        ("#" * 2**20, "larger than the limit of 1 MiB"),
    ],
    ids=lambda value: value[:20],
)
def test_huge_networks_are_refused(tmp_path, layer, message):
    with pytest.raises(LitedetError, match=message):
        from_text(tmp_path, V3.replace("[convolutional]", layer + "\n[convolutional]", 1).replace(", 4\n", ", -6\n"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"backbone": [{"type": "connected", "output": 10**6}]}, "the limit is 500,000,000"),
        ({"backbone": [{"type": "dropout"}] * 3000}, "length <= 2000"),
        ({"backbone": [{"type": "route", "layers": [-5]}]}, "lies before the first"),
        ({"side": 256, "boxes": 64}, "the limit is 16,777,216"),
        ({"side": 4}, "do not give the heads"),
        ({"head": []}, "the last layer must be"),
    ],
)
def test_a_checkpoint_cannot_claim_a_huge_or_broken_network(tmp_path, change, message):
    manifest = from_text(tmp_path, V1)
    network = untrained(manifest).network
    save_checkpoint(tmp_path / "m.pth", Model(network, manifest.replace(architecture=manifest.architecture | change)))
    with pytest.raises(LitedetError, match=rf"m\.pth.*{message}"):
        load_checkpoint(tmp_path / "m.pth")


VALUES = st.one_of(
    st.integers(-5, 9).map(str),
    st.sampled_from(["", ",", "nan", "inf", "1e400", "1e9", "-0", "1,2,3", "linear", "9" * 5000]),
    st.text(max_size=5),
)
LINES = st.sampled_from(sorted(set((V3 + V1).splitlines())))


@settings(max_examples=400)
@given(st.sampled_from([V3, V1]), st.lists(st.tuples(st.integers(0, 70), st.one_of(VALUES, LINES)), max_size=3))
def test_a_damaged_cfg_is_refused_or_runs(tmp_path_factory, text, damage):
    lines = text.splitlines()
    for place, new in damage:
        key, equals, _ = lines[place := place % len(lines)].partition("=")
        lines[place] = key + equals + new if equals and "=" not in new and "[" not in new else new
    with contextlib.suppress(LitedetError):
        manifest = from_text(tmp_path_factory.getbasetemp(), "\n".join(lines))
        height, width = manifest.input_size
        assert [raw.shape[1:] for raw in run(untrained(manifest).network, manifest.input_size)] == [
            (len(head.anchors) * manifest.row_width, height // head.stride, width // head.stride)
            for head in manifest.heads
        ]


@given(st.binary(max_size=200))
def test_random_bytes_are_refused(tmp_path_factory, content):
    (path := tmp_path_factory.getbasetemp() / "noise.cfg").write_bytes(b"[net]\n" + content)
    with pytest.raises(LitedetError):
        manifest_from_cfg(path)


@pytest.mark.parametrize("name", BUILT_IN)
def test_a_written_cfg_reads_back(tmp_path, name):
    manifest = MODELS[name].manifest
    again = from_text(tmp_path, cfg_text(manifest), manifest.classes)
    assert layers(again) == layers(manifest)
    assert again.replace(model=name, architecture=manifest.architecture) == manifest


@pytest.mark.parametrize("name", ["yolov3", "yolov3-spp", "yolov3-tiny", "yolov1-tiny"])
def test_built_in_models_have_the_layers_of_darknets_own(shared, name):
    theirs, ours = manifest_from_cfg(shared / f"data/darknet-cfg/{name}.cfg"), MODELS[name].manifest
    assert (layers(theirs), theirs.heads, theirs.input_size) == (layers(ours), ours.heads, ours.input_size)
    with torch.device("meta"):
        assert build_network(theirs).state_dict().keys() == build_network(ours).state_dict().keys()


def test_yolov3_detects_at_layers_82_94_and_106():
    manifest = MODELS["yolov3"].manifest
    with torch.device("meta"):
        assert build_network(manifest).outputs == [82, 94, 106]
    assert ([head.stride for head in manifest.heads], manifest.classes) == ([32, 16, 8], COCO_CLASSES)


def test_darknets_later_yolov1_is_refused_by_name(shared):
    with pytest.raises(LitedetError, match=r"yolov1\.cfg:233: \[local\] is a locally connected layer"):
        manifest_from_cfg(shared / "data/darknet-cfg/yolov1.cfg")
