"""Results as a table and as a plot."""

import math
from pathlib import Path
from statistics import geometric_mean
from typing import Any

from matplotlib.figure import Figure

from pbgnet.atomic import atomic_write
from pbgnet.experiments.catalog import BY_HAND, DEFAULT, PICKING

_SWEPT = {"width": "Most units of one hidden layer", "depth": "Hidden layers", "samples": "Samples T in training"}
_HEADINGS = {
    "prediction_bound": "Prediction bound",
    "train_error": "Train error",
    "test_error": "Test error",
    "gibbs_bound": "Gibbs bound",
    "test_gibbs_risk": "Test Gibbs",
    "holdout_bound": "Hold-out bound",
}


def _cell(row: dict[str, Any], key: str) -> str:
    value, published = row[key], row["published"].get(key)
    if value is None:
        return ""
    ours = f"{math.ceil(value * 1e4) / 1e4 if key.endswith('bound') else value:.4f}"
    return ours if published is None else f"{ours} ({published:g}{'' if row['published']['checked'] else '*'})"


def markdown_table(lines: list[list[str]]) -> str:
    """A table that reads well in a terminal too. The first line holds the headings."""
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    ruled = [lines[0], ["-" * width for width in widths], *lines[1:]]
    return "\n".join("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in ruled)


def rival_pairs(rows: list[dict[str, Any]], rival: str = BY_HAND) -> list[tuple[dict[str, Any], dict[str, Any]]]:
    """The default beside its rival, for the tasks that have both."""
    by_name = {(row["task"], row["model"]): row for row in rows}
    return [
        (row, by_name[task, rival])
        for (task, name), row in by_name.items()
        if name == DEFAULT and (task, rival) in by_name
    ]


def _comparison(rows: list[dict[str, Any]]) -> str:
    if not (pairs := rival_pairs(rows)):
        return ""
    lines = [["Task", "Default", "By hand", "Ratio", "Default, s", "By hand, s"]]
    ratios = [ours["prediction_bound"] / theirs["prediction_bound"] for ours, theirs in pairs]
    for pair, ratio in zip(pairs, ratios, strict=True):
        bounds, seconds = [_cell(row, "prediction_bound") for row in pair], [f"{row['seconds']:.1f}" for row in pair]
        lines.append([pair[0]["task"], *bounds, f"{ratio:.2f}", *seconds])
    ours, theirs = (sum(row["seconds"] for row in side) for side in zip(*pairs, strict=True))
    return (
        f"\n\n{markdown_table(lines)}\n\nThe ratio's geometric mean is {geometric_mean(ratios):.3f}, and its largest "
        f"{max(ratios):.2f}. The default takes {ours / theirs:.2f} times as long in all."
    )


def results_table(rows: list[dict[str, Any]]) -> str:
    lines = [["Task", "Model", *_HEADINGS.values(), "Fit, s"]]
    for row in rows:
        lines.append([row["task"], row["model"], *(_cell(row, key) for key in _HEADINGS), f"{row['seconds']:.0f}"])
    text = markdown_table(lines) + _comparison(rows)
    if pairs := rival_pairs(rows, PICKING):
        ratio = geometric_mean(picked["prediction_bound"] / default["prediction_bound"] for default, picked in pairs)
        text += f"\n\n{PICKING}'s bound is {ratio:.3f} times the default's, by geometric mean."
    if sources := sorted({row["published"]["source"] for row in rows if row["published"]}):
        text += f"\n\nIn brackets, published figures: {'; '.join(sources)}. * Not checked against the source itself."
    return text


def save_plot(rows: list[dict[str, Any]], path: Path) -> None:
    """Each row's bound and test error, beside the published ones."""
    figure = Figure(figsize=(8, 1.4 + 0.25 * len(rows)), layout="constrained")
    ax = figure.subplots()
    for key, color in (("prediction_bound", "#2e7d4f"), ("gibbs_bound", "#b4531a"), ("test_error", "#1f5fa8")):
        for label, values, fill in (
            ("ours", [row[key] for row in rows], color),
            ("published", [row["published"].get(key) for row in rows], "none"),
        ):
            points = [value or math.nan for value in values]
            size = 5 if label == "ours" else 9
            ax.plot(points, range(len(rows)), "o", color=color, mfc=fill, ms=size, label=f"{_HEADINGS[key]}, {label}")
    ax.set_yticks(range(len(rows)), [f"{row['task']}: {row['model']}" for row in rows], fontsize=8)
    ax.set(xscale="log", xlabel="error", ylim=(len(rows) - 0.5, -0.5))
    ax.grid(alpha=0.3)
    figure.legend(loc="outside upper center", ncols=3, fontsize=8, frameon=False)
    with atomic_write(path) as stream:
        figure.savefig(stream, format="png", dpi=130)


def save_ratio_plot(rows: list[dict[str, Any]], path: Path) -> None:
    """The default's bound over its rival's, for each task."""
    ratios = sorted((a["prediction_bound"] / b["prediction_bound"], a["task"]) for a, b in rival_pairs(rows))
    figure = Figure(figsize=(6, 1 + 0.22 * len(ratios)), layout="constrained")
    ax = figure.subplots()
    colors = ["#2e7d4f" if ratio < 1 else "#b4531a" for ratio, _ in ratios]
    ax.barh([task for _, task in ratios], [ratio - 1 for ratio, _ in ratios], left=1, color=colors)
    ax.axvline(1, color="black", linewidth=0.8)
    ax.invert_yaxis()
    ax.set_xlabel("the default's bound over the one made by hand")
    with atomic_write(path) as stream:
        figure.savefig(stream, format="png", dpi=110)


def save_sweep_plot(rows: list[dict[str, Any]], path: Path) -> None:
    """The Gibbs bound and its two parts, in one panel for each sweep among the rows."""
    swept = [task for task in _SWEPT if any(row["task"] == task for row in rows)]
    figure = Figure(figsize=(3.2 * len(swept), 3), layout="constrained")
    axes = figure.subplots(1, len(swept), sharey=True, squeeze=False)[0]
    for ax, task in zip(axes, swept, strict=True):
        own = [row for row in rows if row["task"] == task]
        sizes, risks = [row["model"] for row in own], [row["empirical_risk"] for row in own]
        complexities = [row["gibbs_bound"] - row["empirical_risk"] for row in own]
        ax.bar(sizes, risks, color="#1f5fa8", label="Empirical risk")
        tops = ax.bar(sizes, complexities, bottom=risks, color="#d9822b", label="Complexity")
        ax.bar_label(tops, [f"{row['gibbs_bound']:.2f}" for row in own], fontsize=8)
        ax.set_xlabel(_SWEPT[task])
    axes[0].set_ylabel("Gibbs bound on the checkerboard")
    axes[-1].legend(frameon=False)
    with atomic_write(path) as stream:
        figure.savefig(stream, format="png", dpi=110)
