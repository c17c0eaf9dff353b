import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
from conftest import ROOT
from forged import write_png_claiming
from lively import assert_same
from PIL import Image

from litedet import Detections, Detector, LitedetError
from litedet.cli import COMMANDS, demo_script
from litedet.data.load import load_dataset
from litedet.runtime.images import find_images, image_size, read_image, read_reduced
from litedet.runtime.predict import predict


@pytest.fixture(scope="module")
def detector(tiny):
    return Detector(tiny.onnx, threads=1)


@pytest.fixture
def photos(tiny, tmp_path):
    (tmp_path / "in" / "하위 폴더").mkdir(parents=True)
    for name in ("a.b.JPG", "하위 폴더/a.b.jpg"):
        shutil.copy(tiny.photo, tmp_path / "in" / name)
    return tmp_path / "in"


def test_paths_pil_images_and_arrays_agree(detector, tiny):
    bgr, expected = read_image(tiny.photo), detector(tiny.photo)
    rgb = bgr[..., ::-1]
    for found in (
        detector(bgr),
        detector(rgb, color="rgb"),
        detector(Image.fromarray(rgb)),
        detector(np.dstack([bgr, bgr[..., 0]])),
    ):
        assert_same(found, expected)
    red, mistaken = expected[expected.labels == 0], detector(rgb)
    assert len(red) and Detections(red.boxes, red.scores, red.labels + 2).found_in(mistaken).all()  # taken for blue


@pytest.mark.parametrize(
    "image", [None, np.zeros((8, 8, 3)), np.zeros((3, 64, 64), np.uint8), np.zeros((0, 8, 3), np.uint8)]
)
def test_what_is_no_image_is_refused(detector, image):
    with pytest.raises(LitedetError, match="uint8 array"):
        detector(image)


@pytest.mark.parametrize("size", [(1, 1), (1, 5000), (5000, 2)])
def test_extreme_shapes_work(detector, size):
    assert detector(np.zeros(size, np.uint8)).boxes.shape[1] == 4


def test_threads_share_one_detector(detector, tiny):
    views = [read_image(tiny.photo)[cut:, : -cut - 1] for cut in range(0, 96, 4)]
    with ThreadPoolExecutor(4) as pool:
        for found, view in zip(pool.map(detector, views), views, strict=True):
            assert_same(found, detector(view))


@pytest.mark.parametrize("threads", [1, 3, 10])
def test_many_images_keep_their_order_and_their_own_boxes(tiny, discs, tmp_path, threads):
    detector, results = Detector(tiny.onnx, threads, conf=0.05), []
    predict(detector, discs / "images", tmp_path, draw=False, on_image=results.append)
    assert [result.path for result in results] == find_images(discs / "images")
    assert detector.crew(len(results)).workers == {1: 2, 3: 3, 10: 8}[threads]
    for result in results:
        assert_same(result.found, detector(result.path))
    assert min(result.found.scores.min() for result in results) < 0.25


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp"])
def test_exif_rotation_is_the_same_in_the_header_and_the_pixels(tmp_path, suffix):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (60, 20)).save(path := tmp_path / f"a{suffix}", exif=exif)
    assert image_size(path) == read_image(path).shape[:2] == (60, 20)


def test_a_large_jpeg_decodes_small_and_its_boxes_stay_in_its_own_pixels(tiny, tmp_path, cli, detector):
    cv2.imwrite(str(path := tmp_path / "big.jpg"), cv2.resize(read_image(tiny.photo), None, fx=8, fy=8))
    pixels, size = read_reduced(path, (160, 160))
    assert pixels.shape[1] <= size[1] / 4
    cli("predict", "-m", tiny.onnx, "-i", path, "-o", tmp_path / "out", "--no-draw", "--save-txt")
    rows, best = np.loadtxt(tmp_path / "out" / "big.txt"), detector(path).boxes[0]
    assert np.abs(rows[:, 2:] - best).max(axis=1).min() < 16


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_an_image_that_claims_a_huge_size_is_refused_unread(tmp_path):
    write_png_claiming(path := tmp_path / "a.png", 13_000)
    with pytest.raises(LitedetError, match="over the limit"):
        read_image(path)


def test_a_folder_is_mirrored_and_text_is_written_afresh(tiny, photos, cli, detector):
    for _ in range(2):  # the second run must not take the first one's pictures as input
        cli("predict", "-m", tiny.onnx, "-i", photos, "-o", out := photos / "out", "--save-txt", "--save-json", "-b", 2)
    files = {path.relative_to(out).as_posix() for path in out.rglob("*.*")}
    assert files == {"a.b.JPG", "a.b.txt", "하위 폴더/a.b.jpg", "하위 폴더/a.b.txt", "detections.jsonl"}
    found, lines = detector(tiny.photo), (out / "detections.jsonl").read_text().splitlines()
    np.testing.assert_allclose(
        np.loadtxt(out / "a.b.txt"), np.column_stack([found.scores, found.labels, found.boxes]), atol=0.01
    )
    assert [len(json.loads(line)["detections"]) for line in lines] == [len(found)] * 2
    assert np.abs(read_image(out / "a.b.JPG").astype(int) - read_image(tiny.photo)).max() > 100


def test_model_labels_load_as_a_dataset(tiny, photos, tmp_path, cli, detector):
    cli("predict", "-m", tiny.onnx, "-i", photos, "-o", tmp_path / "out", "--save-labels", "yolo")
    dataset = load_dataset(tmp_path / "out" / "dataset")
    assert (
        dataset.model_labelled and [len(sample.labels) for sample in dataset.split()] == [len(detector(tiny.photo))] * 2
    )


def test_one_broken_image_fails_the_run_but_not_the_others(tiny, photos, tmp_path, refused):
    (photos / "0.jpg").write_bytes(tiny.photo.read_bytes()[:3000])
    assert "0.jpg" in refused("predict", "-m", tiny.onnx, "-i", photos, "-o", tmp_path / "out")
    assert sorted(path.name for path in (tmp_path / "out").rglob("*.*")) == ["a.b.JPG", "a.b.jpg"]
    refused("predict", "-m", tiny.onnx, "-i", photos, "-o", tmp_path / "labels", "--save-labels", "yolo")
    assert len(load_dataset(tmp_path / "labels" / "dataset").split()) == 2


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"-m": "nothing.onnx"}, "nothing.onnx: no such file"),
        ({"-m": "cut.onnx"}, "cut.onnx: ONNXRuntime cannot load it"),
        ({"-i": "nothing.jpg"}, "nothing.jpg: no such file"),
        ({"-i": "cut.mp4"}, "cut.mp4: not a readable video"),
        ({"-o": "in"}, "is an input"),
        ({"--provider": "tidl"}, "provider tidl is not in"),
        ({"--input-size": "640,640"}, "takes 160,160"),
        ({"-s": "30"}, "between 0 and 1"),
        ({"--threads": "x"}, "threads"),
    ],
)
def test_bad_input_gets_one_line_and_no_output(tiny, photos, tmp_path, monkeypatch, refused, change, cause):
    monkeypatch.chdir(tmp_path)
    for name in ("cut.onnx", "cut.mp4"):
        (tmp_path / name).write_bytes(tiny.onnx.read_bytes()[:9000])
    arguments = {"-m": tiny.onnx, "-i": "in", "-o": "out"} | change
    assert cause in refused("predict", *(part for pair in arguments.items() for part in pair))
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(("suffix", "codec"), [(".mp4", "mp4v"), (".avi", "MJPG")])
def test_a_video_keeps_its_frames_and_rate(tiny, tmp_path, cli, refused, suffix, codec):
    photo, path = read_image(tiny.photo), tmp_path / f"clip{suffix}"
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*codec), 12.5, photo.shape[1::-1])
    for index in range(10):
        writer.write(photo if index % 2 else np.full_like(photo, 114))
    writer.release()
    cli("predict", "-m", tiny.onnx, "-i", path, "-o", tmp_path / "out")
    result = cv2.VideoCapture(str(tmp_path / "out" / path.name))
    assert (result.get(cv2.CAP_PROP_FRAME_COUNT), result.get(cv2.CAP_PROP_FPS)) == (10, 12.5)
    lines = [json.loads(line) for line in (tmp_path / "out" / "clip.jsonl").read_text().splitlines()]
    assert [(line["frame"], bool(line["detections"])) for line in lines] == [(n, bool(n % 2)) for n in range(10)]
    assert "is an input" in refused("predict", "-m", tiny.onnx, "-i", path, "-o", tmp_path)


def test_a_camera_runs_for_the_frames_asked(tiny, tmp_path, cli, monkeypatch):
    real = cv2.VideoCapture

    class StandIn:
        read, get, release = lambda _: (True, read_image(tiny.photo)), lambda *_: 0.0, lambda _: None

    monkeypatch.setattr(cv2, "VideoCapture", lambda source: StandIn() if source == 0 else real(source))
    cli("predict", "-m", tiny.onnx, "-i", "0", "-o", tmp_path, "--frames", 4)
    assert real(str(tmp_path / "camera0.mp4")).get(cv2.CAP_PROP_FRAME_COUNT) == 4


def test_the_demo_script_needs_no_torch_and_a_low_score_really_applies(tiny, tmp_path, detector):
    flags = [
        "-m",
        tiny.onnx,
        "-i",
        tiny.photo,
        "-o",
        tmp_path,
        "-s",
        "0.001",
        "--input_shape",
        "160,160",
        "--export-det",
        "--save-txt",
    ]
    script = ROOT / "runtime_demo" / "onnx_inference.py"
    imports = subprocess.run(
        [sys.executable, "-X", "importtime", script, *flags], capture_output=True, text=True, check=True
    ).stderr
    assert not {"torch", "onnx", "cyclopts"} & {line.rpartition("|")[2].strip() for line in imports.splitlines()}
    assert len(np.loadtxt(tmp_path / "discs.txt")) > len(detector(tiny.photo))
    assert demo_script.main([*map(str, flags), "--with_p6"]) == 1


def test_other_peoples_undecoded_file_works(shared, tmp_path, cli):
    arguments = ("-i", shared / "data" / "dog.jpg", "-o", tmp_path, "--classes", shared / "weights" / "coco.names")
    printed = cli("predict", "-m", shared / "weights" / "yolox_nano.onnx", *arguments)
    assert all(name in printed for name in ("dog", "bicycle", "car"))


def test_bench_reports_each_stage_and_what_really_ran(tiny, tmp_path, cli):
    cli("bench", tiny.onnx, tiny.onnx, "-i", tiny.photo, "--threads", 1, "--frames", 6, "--json", tmp_path / "b.json")
    first, _ = json.loads((tmp_path / "b.json").read_text())["models"]
    assert (first["provider"], first["threads"], first["frames"]) == ("CPUExecutionProvider", 1, 6)
    total = first["stages"]["total"]
    assert 0 < first["stages"]["inference"]["median"] < total["median"] <= total["p90"] <= total["p99"]


def test_help_loads_nothing_heavy():
    code = f"import sys; from litedet.cli import main; [main([name, '--help']) for name in {list(COMMANDS)}]; "
    result = subprocess.run(
        [sys.executable, "-c", f"{code}sys.exit('torch' in sys.modules)"], capture_output=True, text=True
    )
    assert result.returncode == 0 and result.stdout.count("Usage: litedet ") == len(COMMANDS)


def test_onnxruntimes_telemetry_is_off(tiny, tmp_path):
    """When it is on, it stores a device identifier and its queue of reports under the home folder."""
    code = "import sys, litedet; litedet.Detector(sys.argv[1])(sys.argv[2])"
    subprocess.run([sys.executable, "-c", code, tiny.onnx, tiny.photo], env={"HOME": str(tmp_path)}, check=True)
    assert not list(tmp_path.iterdir())
