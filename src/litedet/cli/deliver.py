"""`litedet deliver` and `litedet demo`, which `make export` and `make demo` run."""

import os
import sys
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from litedet.cli import flags
from litedet.cli.export import print_export
from litedet.cli.quantize import Calib, Target


def deliver(
    *,
    name: flags.Name = None,
    ckpt: flags.Ckpt = None,
    data: flags.Data = None,
    calib: Annotated[Path | None, Calib] = None,
    target: Target = "cpu",
    output_dir: Annotated[Path | None, Parameter(help="Where everything goes; runs/MODEL if not given.")] = None,
) -> None:
    """Export everything. Without -c it trains on --data, or takes the published weights."""
    from litedet.export import deliver as steps

    delivery = steps.deliver(name, ckpt, data, calib, target, output_dir)
    print_export(delivery.report, ckpt)
    inside = Path(sys.executable).is_relative_to(Path.cwd())
    print(f"Try it: {delivery.demo_command(os.path.relpath(sys.executable) if inside else sys.executable)}")


def demo(*, output_dir: Annotated[Path, Parameter(help="Where everything goes.")] = Path("runs/demo")) -> None:
    """Draw a sample set, train on it, quantize, export and detect in an unseen image."""
    from litedet.export import deliver as steps

    delivery, picture = steps.demo(output_dir)
    print_export(delivery.report, None)
    print(f"Picture: {picture}")
