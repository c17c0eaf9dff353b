"""The model table with its sizes counted."""

from dataclasses import dataclass

import torch
from torch import nn

from litedet.core.manifest import Manifest, Size
from litedet.models.table import MODELS, build_network


@dataclass(frozen=True)
class ZooRow:
    name: str
    input_size: Size
    parameters: int
    gflops: float
    published_ap: float | None  # as the weights' authors report it; not measured here


def model_zoo() -> list[ZooRow]:
    return [
        ZooRow(name, spec.manifest.input_size, *count_cost(spec.manifest), spec.published_ap)
        for name, spec in MODELS.items()
    ]


def count_cost(manifest: Manifest, size: Size | None = None) -> tuple[int, float]:
    """Parameters, and GFLOPs of the convolutions for one frame, a multiply-add counting as two."""
    with torch.device("meta"):
        network = build_network(manifest).eval()
    operations: list[int] = []
    for conv in network.modules():
        if isinstance(conv, nn.Conv2d):
            conv.register_forward_hook(
                lambda conv, _, output: operations.append(2 * output.shape[1:].numel() * conv.weight[0].numel())
            )
    # A batch of no images reads no weight, and is several times quicker than the meta device.
    tensors = (*network.named_parameters(), *network.named_buffers())
    unwritten = {name: torch.empty(tensor.shape, dtype=tensor.dtype) for name, tensor in tensors}
    torch.func.functional_call(network, unwritten, torch.empty(0, 3, *(size or manifest.input_size)))
    return sum(parameter.numel() for parameter in network.parameters()), sum(operations) / 1e9


def zoo_table() -> str:
    """As Markdown, which also reads well in a terminal."""
    lines = [("Model", "Size", "Parameters", "GFLOPs", "Published AP")]
    for row in model_zoo():
        size = f"{row.input_size[0]}x{row.input_size[1]}"
        lines.append((row.name, size, f"{row.parameters:,}", f"{row.gflops:.2f}", str(row.published_ap or "-")))
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    rows = [[line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])] for line in lines]
    rows.insert(1, ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])])
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)
