"""An evaluation as pictures."""

from pathlib import Path

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure

from litedet.core.files import atomic
from litedet.evaluate.evaluation import Evaluation

MAX_NAMED_CURVES = 10
MAX_SHOWN_CLASSES = 40
_MAX_NAME = 24
_RECALLS = np.linspace(0, 1, 201)


def draw_plots(evaluation: Evaluation, folder: Path) -> list[Path]:
    """Write the PR curves and the confusion matrix into `folder`."""
    paths = []
    with rc_context({"text.parse_math": False}):  # a class name may hold dollar signs
        for name, draw in (("pr_curves.png", _draw_curves), ("confusion.png", _draw_confusion)):
            paths.append(folder / name)
            with atomic(paths[-1]) as scratch:
                draw(evaluation).savefig(scratch, dpi=110)
    return paths


def _draw_curves(evaluation: Evaluation) -> Figure:
    figure = Figure(figsize=(8.5, 5), layout="constrained")
    axes, curves = figure.subplots(), evaluation.curves
    commonest = sorted(curves, key=lambda name: -curves[name].positives)[:MAX_NAMED_CURVES]
    precisions = {name: curve.precision_at(_RECALLS) for name, curve in curves.items()}
    if others := [precisions[name] for name in curves if name not in commonest]:
        axes.plot(_RECALLS, np.transpose(others), color="0.88", linewidth=0.6)
    lines = [axes.plot(_RECALLS, precisions[name], linewidth=1.2)[0] for name in commonest]
    names = [f"{name[:_MAX_NAME]}  {curves[name].ap_all_point:.1f}" for name in commonest]
    if curves:
        lines += axes.plot(_RECALLS, np.mean(list(precisions.values()), axis=0), color="black", linewidth=2.5)
        names.append(f"mean of {len(curves)}  {evaluation.voc_ap_all_point:.1f}")
    if best := evaluation.best_f1:
        lines += axes.plot(best.recall, best.precision, "k*", markersize=13, markerfacecolor="gold")
        names.append(f"best F1, at score {best.threshold:.2f}")
    axes.set(title="Precision and recall at IoU 0.5", xlabel="recall", ylabel="precision", xlim=(0, 1), ylim=(0, 1.02))
    axes.grid(alpha=0.3)
    figure.legend(lines, names, loc="outside right upper", title="all-point AP")
    return figure


def _draw_confusion(evaluation: Evaluation) -> Figure:
    matrix, present = evaluation.confusion, evaluation.confused_classes()
    shown = [*sorted(sorted(present, key=lambda label: -matrix[label].sum())[:MAX_SHOWN_CLASSES]), -1]
    names = [evaluation.classes[label][:_MAX_NAME] for label in shown[:-1]]
    counts = matrix[np.ix_(shown, shown)]
    shares = counts / np.maximum(matrix[shown].sum(axis=1, keepdims=True), 1)
    side = max(5.0, 2 + 0.27 * len(shown))
    figure = Figure(figsize=(side, side), layout="constrained")
    axes = figure.subplots()
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    for row, column in np.argwhere(counts):
        ink = "white" if shares[row, column] > 0.55 else "black"
        axes.text(column, row, str(counts[row, column]), ha="center", va="center", color=ink, fontsize=7)
    axes.set_xticks(range(len(shown)), [*names, "(missed)"], rotation=60, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(len(shown)), [*names, "(background)"])
    part = f", {len(names)} commonest classes" if len(names) < len(present) else ""
    axes.set(title=f"Confusion at score {evaluation.conf:.2f}{part}", xlabel="predicted", ylabel="true")
    return figure
