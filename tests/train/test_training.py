import csv
import resource
import shutil
from pathlib import Path

import pytest
import torch

from litedet import LitedetError
from litedet.data.dataset import Dataset
from litedet.data.load import load_dataset
from litedet.data.write import write_dataset
from litedet.models.checkpoint import load_checkpoint, save_checkpoint, untrained
from litedet.models.detector import TorchDetector
from litedet.runtime.images import read_image
from litedet.train import loop
from litedet.train.learner import Learner
from litedet.train.optimise import normalise_kernels
from litedet.train.run import train
from litedet.train.select import select
from litedet.train.start import with_classes


def weights(path):
    return load_checkpoint(path).network.state_dict()


def same_weights(first, second):
    theirs = weights(second)
    return all(torch.equal(value, theirs[key]) for key, value in weights(first).items())


def metrics(folder):
    return list(csv.DictReader((folder / "metrics.csv").read_text().splitlines()))


@pytest.fixture(scope="module")
def finished(tmp_path_factory, tiny, blocks):
    folder = tmp_path_factory.mktemp("run")
    train(None, blocks, exp_file=tiny, output_dir=folder, settings={"eval_interval": 1, "logger": "tensorboard"})
    return folder


@pytest.fixture
def no_curves(monkeypatch):
    monkeypatch.setattr(loop.records, "draw_curves", lambda *arguments: None)


def fail_on_call(monkeypatch, owner, name, call, error):
    original, calls = getattr(owner, name), iter(range(1, 10_000))

    def failing(*arguments):
        if next(calls) == call:
            raise error
        return original(*arguments)

    monkeypatch.setattr(owner, name, failing)


def test_a_run_leaves_checkpoints_that_describe_themselves_and_its_records(finished):
    names = {"best_ckpt.pth", "latest_ckpt.pth", "metrics.csv", "curves.png", "batch.jpg", "predictions.jpg"}
    assert {path.name for path in finished.iterdir()} == names | {"tensorboard"}
    manifest = load_checkpoint(finished / "best_ckpt.pth").manifest
    assert (manifest.classes, manifest.input_size, manifest.weights) == (("red", "blue"), (64, 96), "trained")
    assert [row["epoch"] for row in metrics(finished)] == ["1", "2"]


@pytest.mark.usefixtures("no_curves")
@pytest.mark.parametrize(("owner", "name", "call"), [(Learner, "step", 4), (loop, "save_checkpoint", 4)])
def test_an_interrupted_run_resumes_to_the_same_result(
    monkeypatch, tmp_path, finished, tiny, blocks, cli, owner, name, call
):
    # Real AP this early is noise that differs between CPUs. A rising one makes the fourth save the last best one.
    rising = iter([(1.0, 1.0), (2.0, 2.0)])
    monkeypatch.setattr(loop, "validate", lambda *arguments: next(rising))
    fail_on_call(monkeypatch, owner, name, call, KeyboardInterrupt)
    with pytest.raises(KeyboardInterrupt):
        train(None, blocks, exp_file=tiny, output_dir=tmp_path, settings={"eval_interval": 1})
    cli("train", "--resume", "--output-dir", tmp_path)
    for saved in ("latest_ckpt.pth", "best_ckpt.pth"):
        assert same_weights(tmp_path / saved, finished / "latest_ckpt.pth")
    assert [row["loss"] for row in metrics(tmp_path)] == [row["loss"] for row in metrics(finished)]


@pytest.mark.usefixtures("no_curves")
def test_a_full_disk_leaves_the_earlier_checkpoint_whole(tmp_path, finished, cli, refused):
    folder = shutil.copytree(finished, tmp_path / "run")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, limits[1]))
    try:
        error = refused("train", "--resume", "--output-dir", folder, "--epochs", 3, "logger", "csv")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "latest_ckpt.pth: cannot be written (File too large)" in error
    assert same_weights(folder / "latest_ckpt.pth", finished / "latest_ckpt.pth")
    cli("train", "--resume", "--output-dir", folder, "--epochs", 3)
    assert len(metrics(folder)) == 3 and not list(folder.glob(".*"))


def test_a_diverging_run_stops_with_the_cause_and_its_last_good_checkpoint(tmp_path, finished, refused):
    folder = shutil.copytree(finished, tmp_path / "run")
    flags = ["--resume", "--output-dir", folder, "--epochs", 30, "-b", 1, "lr", "1e6", "weight_decay", 1]
    assert "training diverged" in (line := refused("train", *flags)) and "lower lr" in line
    assert same_weights(folder / "latest_ckpt.pth", finished / "latest_ckpt.pth")


@pytest.mark.usefixtures("no_curves")
def test_a_run_is_overwritten_only_when_asked(tmp_path, finished, tiny, blocks, cli, refused):
    folder = shutil.copytree(finished, tmp_path / "run")
    command = ["train", "-f", tiny, "--data", blocks, "--output-dir", folder, "--epochs", 1]
    assert "holds a run already" in refused(*command)
    assert "is an input" in refused(*command, "--overwrite", "-c", folder / "best_ckpt.pth")
    (folder / "latest_ckpt.pth").unlink()
    assert "holds a run already" in refused(*command, "--resume")
    assert same_weights(folder / "best_ckpt.pth", finished / "best_ckpt.pth")
    cli(*command, "--overwrite")
    assert len(metrics(folder)) == 1


def test_a_run_is_not_resumed_on_other_labels_or_as_another_model(tmp_path, finished, make_blocks, refused):
    resume = ["train", "--resume", "--output-dir", finished]
    assert "labels have changed" in refused(*resume, "--data", make_blocks(tmp_path, seed=1))
    assert "not of yolox-s" in refused(*resume, "-n", "yolox-s")
    assert "optimizer adamw" in refused(*resume, "optimizer", "sgd")


@pytest.mark.usefixtures("no_curves")
def test_fine_tuning_with_upstreams_flags_leaves_frozen_stages_alone(monkeypatch, tmp_path, finished, blocks, cli):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(blocks, "datasets/COCO")
    flags = "-expn mine -b 8 -d 1 -o -w 1 --dataset coco --task 2dod --device_type cpu --val_ann instances_val2017.json"
    printed = cli(
        "train",
        "-c",
        finished / "best_ckpt.pth",
        *flags.split(),
        "--cache",
        "ram",
        "max_epoch",
        2,
        "--resize",
        "stretch",
    )
    assert "at the start  AP" in printed and "adamw" in printed
    before, after = load_checkpoint(finished / "best_ckpt.pth"), weights(Path("YOLOX_outputs/mine/latest_ckpt.pth"))
    assert load_checkpoint(Path("YOLOX_outputs/mine/best_ckpt.pth")).manifest.preprocess.resize == "stretch"
    normalise_kernels(before.network)
    kept = {key for key, value in before.network.state_dict().items() if torch.equal(value, after[key])}
    assert {key for key in after if ".stem." in key or ".dark2." in key} <= kept
    assert not any(".dark3." in key for key in kept)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--task object_pose", "--task object_pose is not supported"),
        ("--dataset ycbv", "--dataset ycbv is not supported"),
        ("-odw x.pth", "--od-weights is not supported"),
        ("-l wandb", "--logger wandb is not supported"),
        ("--fp16 --device_type cpu", "--fp16 needs CUDA"),
        ("--freeze", "untrained weights"),
        ("--fit-anchors", "no anchors"),
        ("--qat", "-c gives"),
        ("--target am68a", "only --qat"),
        ("--epochs 0", "max_epoch"),
        ("-e 3", "needs --resume"),
        ("--num_machines 2", "--dist-url"),
    ],
)
def test_what_cannot_be_done_is_refused_by_name(tmp_path, tiny, blocks, refused, flags, message):
    assert message in refused("train", "-f", tiny, "--data", blocks, "--output-dir", tmp_path / "run", *flags.split())
    assert not (tmp_path / "run").exists()


def test_a_split_with_no_box_is_refused_before_training(tmp_path, tiny, make_blocks, refused):
    data = make_blocks(tmp_path / "empty", count=1)
    assert "no usable box" in refused("train", "-f", tiny, "--data", data, "--output-dir", tmp_path / "run")


@pytest.mark.parametrize("name", ["yolox-nano", "yolov3-tiny"])
def test_classes_that_match_by_name_keep_their_outputs(name):
    source = untrained(select(name).manifest, seed=1)
    changed = with_classes(source, ("Dog", "gizmo", "aeroplane"))
    images = torch.rand(1, 3, 64, 64)
    for old, new in zip(source.network(images), changed.network.eval()(images), strict=True):
        old, new = old.unflatten(1, (-1, 85)), new.unflatten(1, (-1, 8))
        torch.testing.assert_close(new[:, :, [0, 1, 2, 3, 4, 5, 7]], old[:, :, [0, 1, 2, 3, 4, 5 + 16, 5 + 4]])


def test_normalising_kernels_changes_no_output(finished):
    network, images = load_checkpoint(finished / "best_ckpt.pth").network, torch.rand(1, 3, 64, 64) * 255
    before = network(images)
    normalise_kernels(network)
    torch.testing.assert_close(network(images), before, atol=1e-3, rtol=1e-3)
    torch.testing.assert_close(network.head.stems[0].conv.weight.flatten(1).norm(dim=1), torch.ones(16))


def test_a_broken_training_state_is_refused(tmp_path, finished):
    model = load_checkpoint(finished / "latest_ckpt.pth")
    for key, value in (("progress", "{}"), ("learner", {"live": {}})):
        save_checkpoint(
            tmp_path / "latest_ckpt.pth", type(model)(model.network, model.manifest, model.extras | {key: value})
        )
        with pytest.raises(LitedetError, match="training state is broken"):
            train(output_dir=tmp_path, resume=True)


@pytest.mark.slow
@pytest.mark.parametrize("size", [(64, 128), (128, 64)])
def test_a_model_learns_red_from_blue_at_a_size_that_is_not_square(tmp_path, tiny, make_blocks, size):
    data = make_blocks(tmp_path / "data", size=size)
    overrides = f"test_size {size[0]},{size[1]} mosaic_prob 0 multiscale_range 0 lr 5e-3 eval_interval 200".split()
    best = train(None, data, exp_file=tiny, output_dir=tmp_path, overrides=overrides, settings={"max_epoch": 200})
    assert float(metrics(tmp_path)[-1]["ap50"]) > 90
    image = read_image(data / "val2017" / "0.png")
    found = TorchDetector(load_checkpoint(best))(image)
    x, y = ((found.boxes[0, :2] + found.boxes[0, 2:]) / 2).astype(int)
    assert image[y, x].argmax() == (0 if found.labels[0] else 2)


@pytest.mark.slow
def test_the_fine_tuning_defaults_overfit_sixteen_photos(tmp_path, shared):
    voc = load_dataset(shared / "data" / "voc100" / "voc", images=shared / "data" / "voc100" / "images")
    names = tuple(f"kind {label}" for label in range(len(voc.classes)))  # no class keeps its trained outputs
    photos = list(voc)[:16]
    write_dataset(Dataset(names, {"train": photos, "val": photos}), "coco", tmp_path / "data")
    ckpt = str(shared / "weights" / "yolox_nano_ti_lite.pth")
    train(None, tmp_path / "data", ckpt=ckpt, output_dir=tmp_path, overrides=["test_size", "256"])
    assert float(metrics(tmp_path)[-1]["ap50"]) > 90
