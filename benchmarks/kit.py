"""What the benchmarks share: the test data, the models that they measure, and goals."""

import os
import subprocess
import sys
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # also for the bare imports that commands are compared with

ROOT = Path(__file__).resolve().parents[1]
SHARED = Path(os.environ.get("LITEDET_TEST_DATA", ROOT.parent / "shared"))
WORK = Path("runs/bench")  # trained and exported models stay here for the next run; delete it after a change
WEIGHTS, DATA = SHARED / "weights", SHARED / "data"
COCO, COCO128, BCCD = DATA / "coco", DATA / "coco128" / "images", DATA / "bccd"
NANO = WEIGHTS / "yolox_nano_ti_lite.pth"


def litedet(*arguments: object) -> None:
    subprocess.run([sys.executable, "-m", "litedet", *map(str, arguments)], check=True)


def exported(name: str, *arguments: object) -> Path:
    """The FP32 file of an export with NMS inside; its siblings lie beside it."""
    path = WORK / name / "m.onnx"
    if not path.exists():
        litedet("export", "--export-det", "--output-name", path, *arguments)
    return path


def nano_files() -> Path:
    return exported("nano", "-c", NANO, "--calib", COCO128, "--fast")


def trained(name: str, *arguments: object) -> Path:
    folder = WORK / name / "train"
    if not (folder / "curves.png").exists():  # a run draws them last
        litedet("train", "--data", BCCD, "--output-dir", folder, "--resume", *arguments)
    return folder / "best_ckpt.pth"


def print_table(header: list[str], rows: list[list[object]]) -> None:
    print("\n| " + " | ".join(header) + " |\n|---" + "|--:" * (len(header) - 1) + "|")
    for row in rows:
        print("| " + " | ".join(f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in row) + " |")
    print(flush=True)


class Goals:
    def __init__(self) -> None:
        self.missed = 0

    def at_least(self, what: str, value: float, goal: float) -> None:
        self._say(what, value, f"at least {goal:.4g}", value >= goal)

    def at_most(self, what: str, value: float, goal: float) -> None:
        self._say(what, value, f"at most {goal:.4g}", value <= goal)

    def _say(self, what: str, value: float, goal: str, met: bool) -> None:
        print(f"{'met   ' if met else 'MISSED'} {what}: {value:.4g} (goal: {goal})", flush=True)
        self.missed += not met
