"""The report's plots. Each draws on `ax`, or on a new figure that pyplot does not know, and returns the axes.

They change no global setting and never call Matplotlib's mathtext, whose parser all threads share.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from pbgnet.claims.certificate import Certificate
from pbgnet.claims.curves import Curves
from pbgnet.claims.monitoring import Watch
from pbgnet.claims.plan import REQUIRED, TRADE_OFF
from pbgnet.claims.rule import ThresholdSearch
from pbgnet.claims.wording import percent
from pbgnet.errors import InputError
from pbgnet.model.record import Checkpoint
from pbgnet.report import parts
from pbgnet.report.source import certificate_of, model_of

History = Sequence[Checkpoint]

_BLUE = "#2563a8"
_ORANGE = "#d9822b"
_GREEN = "#2e8b6f"
_GREY = "#8a94a0"
_INK = "#1c2530"
PART_COLOURS = {
    parts.EMPIRICAL: _BLUE,
    parts.COMPLEXITY: _ORANGE,
    parts.SAMPLING_SLACK: _GREEN,
    parts.NUMERICAL_SLACK: _GREY,
}
_CURVES = {
    "bound": ("Estimate of the bound", _ORANGE, "--"),
    "validation": ("Validation loss", _GREEN, "--"),
    "risk": ("Training risk", _BLUE, "-"),
}
_SHORT_NAMES = {
    "miss": "Missed",
    "false_discovery": "Wrong when predicted",
    "answered_error": "Error when answered",
    "false_alarm": "False alarms",
    "abstention": "Not answered",
}
_PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}


def plot_bound(model: Any, ax: Axes | None = None) -> Axes:
    """The parts of the bound, end to end. `model` is a fitted model, a model file's path or a `Certificate`."""
    c, ax = certificate_of(model), _axes(ax)
    split, start = parts.split_bound(c), 0.0
    for row, part in enumerate(split):
        ax.barh(row, part.value, 0.6, start, color=PART_COLOURS[part.name])
        start += part.value
        _label(ax, part.printed, start, row)
    ax.barh(len(split), c.gibbs_bound, 0.6, color=_INK)
    _label(ax, percent(c.gibbs_bound), c.gibbs_bound, len(split))
    _finish_bars(ax, [*(part.name for part in split), "Gibbs bound"], c.gibbs_bound)
    return ax


def plot_comparison(model: Any, ax: Axes | None = None) -> Axes:
    """Each bound, beside the error of always guessing the commonest class. `model` is as for `plot_bound`."""
    c: Certificate = certificate_of(model)
    bars = [(row.name, row.bound, _GREEN if row.holdout else _BLUE) for row in parts.bound_rows(c) if row.on_error]
    bars += [("Always guessing", c.baseline_risk, _GREY)] if c.main_claim.of_classes else []
    ax = _axes(ax)
    for row, (_, value, colour) in enumerate(bars):
        ax.barh(row, value, 0.6, color=colour)
        _label(ax, percent(value), value, row)
    _finish_bars(ax, [bar[0] for bar in bars], max((bar[1] for bar in bars), default=1.0))
    return ax


def plot_training(model: Any, ax: Axes | None = None) -> Axes:
    """Running averages from training, which certify nothing. `model` is a fitted model or a model file's path."""
    return draw_training(model_of(model).fit.history, ax)


def plot_kl(model: Any, ax: Axes | None = None) -> Axes:
    """KL(posterior‖prior) during training. `model` is as for `plot_training`."""
    return draw_kl(model_of(model).fit.history, ax)


def draw_training(history: History, ax: Axes | None = None) -> Axes:
    ax = _axes(ax)
    drawn = [_curve(ax, history, key, *style) for key, style in _CURVES.items()]
    _finish_curves(ax, "Error (running average)", any(drawn))
    ax.yaxis.set_major_formatter(FuncFormatter(_percent_tick))
    if any(drawn):
        ax.legend(frameon=False, fontsize=9)
    return ax


def draw_kl(history: History, ax: Axes | None = None) -> Axes:
    ax = _axes(ax)
    _finish_curves(ax, "KL from the prior (nats)", _curve(ax, history, "kl", "KL", _ORANGE, "-"))
    ax.yaxis.set_major_formatter(FuncFormatter(_number_tick))
    return ax


def draw_trade_off(search: ThresholdSearch, c: Certificate, ax: Axes | None = None) -> Axes:
    """The measured trade-off against the measured risk at other thresholds. It is an estimate."""
    ax, wanted = _axes(ax), search.requirement
    ax.plot([risk for risk, _ in search.curve], [other for _, other in search.curve], color=_BLUE)
    ax.axvline(wanted.level, color=_ORANGE, linestyle="--")
    ax.plot(*([c.section(each)[0].empirical or 0.0] for each in (REQUIRED, TRADE_OFF)), "o", color=_INK)
    ax.set_xlabel(f"{_SHORT_NAMES[wanted.risk]} (dashed: the requirement)", **_PLAIN)
    ax.set_ylabel(_SHORT_NAMES[wanted.trade_off], **_PLAIN)
    ax.set_title("An estimate", fontsize=10, **_PLAIN)
    ax.set(xlim=(0, min(1.0, 4 * wanted.level)), ylim=(0, 1))
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(FuncFormatter(_percent_tick))
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def draw_roc(curves: Curves, ax: Axes | None = None) -> Axes:
    return _estimate(_axes(ax), curves.roc, "False alarms (1 − specificity)", "Recall (sensitivity)", marker="")


def draw_calibration(curves: Curves, ax: Axes | None = None) -> Axes:
    return _estimate(_axes(ax), curves.calibration, "Predicted probability", "How often it came true", marker="o")


def _estimate(ax: Axes, points: Sequence[tuple[float, float]], across: str, up: str, marker: str) -> Axes:
    ax.plot([0, 1], [0, 1], color=_GREY, linestyle="--", linewidth=1)
    ax.plot(*zip(*points, strict=True), color=_BLUE, marker=marker, markersize=4, clip_on=False)
    ax.set(xlim=(0, 1), ylim=(0, 1))
    ax.set_title("An estimate", fontsize=10, **_PLAIN)
    for axis, name in ((ax.xaxis, across), (ax.yaxis, up)):
        axis.set_label_text(name, **_PLAIN)
        axis.set_major_formatter(FuncFormatter(_percent_tick))
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def draw_rate(watch: Watch, ax: Axes | None = None) -> Axes:
    """A moving average, beside the certified bound."""
    ax, claim = _axes(ax), watch.claim
    settled = slice(len(watch.rates) // 50, None)  # the first few rows swing widely
    ax.plot(watch.positions[settled] + 1, watch.shown(watch.rates[settled]), color=_BLUE, label="Moving average")
    ax.axhline(watch.shown(claim.bound), color=_ORANGE, linestyle="--", label="Certified bound")
    as_percent = claim.grading.as_percent if claim.grading else claim.metric.binary
    return _over_time(ax, watch, "Rate" if as_percent else "Mean", _percent_tick if as_percent else _number_tick)


def draw_evidence(watch: Watch, ax: Axes | None = None) -> Axes:
    ax, level = _axes(ax), -math.log10(watch.delta)
    ax.plot(watch.positions + 1, (watch.log_evidence / math.log(10)).clip(max=2 * level), color=_BLUE, label="Evidence")
    ax.axhline(level, color=_ORANGE, linestyle="--", label="Level of an alarm")
    ax.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    return _over_time(ax, watch, "Evidence against the claim", lambda power, _: f"{10.0**power:,.8g}")


def _over_time(ax: Axes, watch: Watch, name: str, tick: Callable[[float, Any], str]) -> Axes:
    if watch.alarm is not None:
        ax.axvline(watch.alarm + 1, color=_INK, linewidth=1, label="Alarm")
    ax.set_xlabel("Rows since deployment", **_PLAIN)
    ax.set_ylabel(name, **_PLAIN)
    ax.xaxis.set_major_locator(MaxNLocator(4, integer=True))
    ax.xaxis.set_major_formatter(FuncFormatter(_number_tick))
    ax.yaxis.set_major_formatter(FuncFormatter(tick))
    ax.legend(frameon=False, fontsize=8, ncols=3, loc="lower center", bbox_to_anchor=(0.4, 1), columnspacing=1)
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def plot_intervals(model: Any, ax: Axes | None = None) -> Axes:
    """A regression's intervals, as means over bins of the held-out rows. `model` is as for `plot_bound`."""
    c = certificate_of(model)
    coverage, unit = c.coverage, f" ({c.target_unit})" if c.target_unit else ""
    if coverage is None or not coverage.profile:
        raise InputError("This model has no intervals to plot. Fit a CertifiedRegressor with a coverage.")
    ax, (predicted, low, high, truth) = _axes(ax), zip(*coverage.profile, strict=True)
    ax.fill_between(predicted, low, high, color=_BLUE, alpha=0.25, linewidth=0, label="Interval")
    ax.plot(predicted, predicted, color=_BLUE, label="Prediction")
    ax.plot(predicted, truth, "o", color=_INK, markersize=3, label="True value")
    ax.set_xlabel(f"Prediction{unit}", **_PLAIN)
    ax.set_ylabel(f"Mean of a bin of rows{unit}", **_PLAIN)
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_locator(MaxNLocator(4))
        axis.set_major_formatter(FuncFormatter(_number_tick))
    ax.legend(frameon=False, fontsize=9)
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def _axes(ax: Axes | None) -> Axes:
    # Small, so that its text is still legible on a phone.
    return Figure(figsize=(4.4, 2.7), layout="constrained").add_subplot() if ax is None else ax


def _percent_tick(value: float, _: Any) -> str:
    return f"{100 * value:.4g}%"


def _number_tick(value: float, _: Any) -> str:
    return f"{value:,.8g}"


def _label(ax: Axes, text: str, x: float, row: int) -> None:
    ax.annotate(text, (x, row), (4, 0), textcoords="offset points", va="center", **_PLAIN)


def _finish_bars(ax: Axes, names: list[str], longest: float) -> None:
    ax.set_yticks(range(len(names)), names, **_PLAIN)
    ax.set(xlim=(0, 1.36 * longest or 1), ylim=(len(names) - 0.5, -0.5))
    # The room for the labels may reach past 100%, which no error does.
    ax.set_xticks([tick for tick in MaxNLocator(4).tick_values(0, longest) if tick <= min(1, 1.36 * longest)])
    ax.xaxis.set_major_formatter(FuncFormatter(_percent_tick))
    ax.set_xlabel("Error", **_PLAIN)
    ax.tick_params(axis="y", length=0)
    ax.spines[["top", "right"]].set_visible(False)


def _curve(ax: Axes, history: History, key: str, name: str, colour: str, dashes: str) -> bool:
    points = [(row.step, value) for row in history if (value := getattr(row, key)) is not None]
    if points:
        marker = "o" if len(points) < 5 else ""
        ax.plot(*zip(*points, strict=True), label=name, color=colour, linestyle=dashes, marker=marker)
    return bool(points)


def _finish_curves(ax: Axes, name: str, drawn: bool) -> None:
    if not drawn:
        ax.text(0.5, 0.5, "Not recorded", ha="center", va="center", transform=ax.transAxes, **_PLAIN)
    ax.set_xlabel("Training step", **_PLAIN)
    ax.set_ylabel(name, **_PLAIN)
    ax.set_xlim(0, 1.03 * ax.get_xlim()[1])
    ax.set_ylim(0, 1.08 * ax.get_ylim()[1])
    ax.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    ax.xaxis.set_major_formatter(FuncFormatter(_number_tick))
    ax.grid(axis="y", color="#e3e7ec")
    ax.spines[["top", "right"]].set_visible(False)
