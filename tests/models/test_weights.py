import dataclasses
import http.server
import os
import threading

import numpy as np
import pytest
import torch
from lively import lively

from litedet import Detector, LitedetError
from litedet.core.manifest import IMAGENET
from litedet.models.checkpoint import load_checkpoint, untrained
from litedet.models.table import MODELS
from litedet.models.weights import DownloadError, load_weights

NANO = MODELS["yolox-nano"]


def upstream(path, network, **extras):
    torch.save({"model": network.state_dict(), "start_epoch": 3, **extras}, path)
    return path


@pytest.mark.parametrize("classes", [1, 3, 80])
def test_an_upstream_checkpoint_exports_given_only_the_file(tmp_path, cli, classes):
    path = upstream(tmp_path / "c.pth", lively(classes=classes).network, best_ap=np.float64(0.4), curr=np.float32(1))
    cli("export", "-c", path, "--output-name", tmp_path / "m.onnx", "--input-size", "64,64")
    manifest = Detector(tmp_path / "m.onnx").manifest
    assert (len(manifest.classes), manifest.architecture["act"]) == (classes, "relu")


def test_a_silu_checkpoint_given_as_ti_lite_is_refused_by_name(tmp_path, refused):
    path = upstream(tmp_path / "c.pth", untrained(NANO.manifest).network)
    error = refused("export", "-n", "yolox-nano-ti-lite", "-c", path, "--output-name", tmp_path / "m.onnx")
    assert "holds yolox-nano (act silu" in error and "not yolox-nano-ti-lite" in error
    assert list(tmp_path.iterdir()) == [path]


def test_weights_for_normalised_pixels_are_recognised_and_the_choice_is_stored(tmp_path, cli):
    network = lively("yolox-s").network
    assert load_checkpoint(upstream(tmp_path / "new.pth", network)).manifest.preprocess != IMAGENET
    network.backbone.backbone.stem.conv.bn.running_var /= 58**2
    assert "normalised RGB" in cli(
        "export", "-c", upstream(tmp_path / "old.pth", network), "--output-name", tmp_path / "m.onnx"
    )
    assert Detector(tmp_path / "m.onnx").manifest.preprocess == IMAGENET


def test_a_checkpoint_cannot_run_code(tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"model": Payload()}, tmp_path / "c.pth")
    with pytest.raises(LitedetError, match="holds code"):
        load_checkpoint(tmp_path / "c.pth")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda path, _: path.write_bytes(path.read_bytes()[:50_000]), "not a whole"),
        (lambda path, _: path.write_text("<html>"), "PyTorch checkpoint"),
        (lambda path, _: path.unlink(), "no such file"),
        (lambda path, _: torch.save([1], path), "holds a list"),
        (lambda path, saved: torch.save(saved | {"litedet": '{"version": 2}'}, path), "version 2"),
        (lambda path, saved: torch.save(saved | {"model": dict(list(saved["model"].items())[1:])}, path), "missing"),
        (lambda path, saved: torch.save(saved | {"model": {k: v / 0 for k, v in saved["model"].items()}}, path), "NaN"),
        (lambda path, saved: torch.save(saved | {"litedet": saved["litedet"].replace("0.0625", "9e9")}, path), "width"),
    ],
)
def test_a_damaged_checkpoint_gets_one_line(tmp_path, tiny, refused, damage, cause):
    (path := tmp_path / "c.pth").write_bytes(tiny.checkpoint.read_bytes())
    damage(path, torch.load(path))
    error = refused("export", "-c", path, "--output-name", tmp_path / "out" / "m.onnx")
    assert str(path) in error and cause in error
    assert not (tmp_path / "out").exists()


@pytest.fixture
def host(tmp_path, monkeypatch):
    """A loopback server that stands in for the publisher of yolox-nano."""

    class Handler(http.server.BaseHTTPRequestHandler):
        whole = body = upstream(tmp_path / "served.pth", untrained(NANO.manifest).network).read_bytes()
        status, length, requests = 200, len(whole), 0

        def do_GET(self):
            Handler.requests += 1
            self.send_response(self.status)
            self.send_header("Content-Length", str(self.length))
            self.end_headers()
            self.wfile.write(self.body)

        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/yolox_nano.pth"
        monkeypatch.setitem(MODELS, "yolox-nano", dataclasses.replace(NANO, weights_url=url))
        for name, value in (("LITEDET_OFFLINE", "0"), ("LITEDET_CACHE", tmp_path / "cache"), ("no_proxy", "*")):
            monkeypatch.setenv(name, str(value))
        yield Handler
        server.shutdown()


def test_published_weights_download_once_and_are_the_default(host, tmp_path, cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    load_weights("coco", NANO.manifest)
    monkeypatch.setenv("LITEDET_OFFLINE", "1")
    assert "yolox_nano.pth (published" in cli("export", "-n", "yolox-nano", "--input-size", "64")
    assert host.requests == 1


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ({"body": b"PK"}, "ended after 2 of"),
        ({"status": 404, "body": b""}, "failed"),
        ({"body": b"<p>", "length": 3}, "checkpoint"),
    ],
)
def test_a_bad_download_is_not_cached(host, tmp_path, fault, cause):
    for key, value in fault.items():
        setattr(host, key, value)
    with pytest.raises(DownloadError, match=cause):
        load_weights("coco", NANO.manifest)
    assert not list((tmp_path / "cache").iterdir())


def test_offline_forbids_the_download(host, monkeypatch):
    monkeypatch.setenv("LITEDET_OFFLINE", "1")
    with pytest.raises(DownloadError, match="LITEDET_OFFLINE"):
        load_weights("coco", NANO.manifest)
    assert host.requests == 0
