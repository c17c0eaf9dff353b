"""How long `litedet check` takes on yolox-s-ti-lite, as a whole process, against `python -c "import onnx"`.

python benchmarks/tidl_check.py [--rounds N]

The rounds are interleaved. Exits non-zero where the goal is missed.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

MAX_RATIO = 3.0


def seconds(*arguments: str | Path) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7, help="runs of each command")
    rounds = parser.parse_args().rounds
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder, "m.onnx")
        seconds(
            "-m", "litedet", "export", "-n", "yolox-s-ti-lite", "-c", "random", "--export-det", "--output-name", model
        )
        commands = (("-c", "import onnx"), ("-m", "litedet", "check", model, "--target", "am68a"))
        times = [[seconds(*command) for command in commands] for _ in range(rounds)]
    baseline, check = map(statistics.median, zip(*times, strict=True))
    print(f"import onnx {baseline:.2f} s, litedet check {check:.2f} s: {check / baseline:.2f}x (goal: {MAX_RATIO:g}x)")
    return int(check > MAX_RATIO * baseline)


if __name__ == "__main__":
    sys.exit(main())
