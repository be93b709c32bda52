import copy
import io
import math
from dataclasses import replace
from decimal import Decimal

import matplotlib
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib import pyplot
from matplotlib.figure import Figure
from matplotlib.mathtext import MathTextParser

from pbgnet import save
from pbgnet.bounds import Measurement, certify, percent, sampled_risk_bound
from pbgnet.report import plot_bound, plot_comparison, plot_kl, plot_training, split_bound


@given(st.floats(0, 1), st.floats(0, 1e4), st.integers(1, 10**9), st.none() | st.integers(1, 10**7), st.floats(0, 1e-3))
def test_the_parts_add_up_exactly_and_as_printed(risk, kl, n, terms, error):
    c = certify(Measurement(risk, kl, n, terms, error), 0.05)
    parts = split_bound(c)
    assert math.fsum(part.value for part in parts) == pytest.approx(c.gibbs_bound, abs=1e-15)
    assert f"{sum(Decimal(part.printed[:-1]) for part in parts)}%" == percent(c.gibbs_bound)
    for part in parts:
        assert part.value >= 0 and not part.printed.startswith("-")
        assert float(part.printed[:-1]) == pytest.approx(100 * part.value, abs=0.0201)


def test_each_part_is_what_it_is_called():
    c = certify(Measurement(0.1, 50.0, 5000, terms=20_000, output_error=0.002), 0.05, sampling_delta=0.01)
    values = {part.name: part.value for part in split_bound(c)}
    assert values["Empirical risk"] == 0.1
    assert values["Sampling slack"] == pytest.approx(sampled_risk_bound(0.1, 20_000, 0.01) - 0.1)
    assert values["Numerical slack"] == pytest.approx(0.001, abs=1e-8)


def test_plots_show_the_models_numbers(models, tmp_path):
    model, (a, b) = models["table"], Figure().subplots(2)
    c, history = model.certificate_, model.history_
    save(model, tmp_path / "model.pbg")
    assert plot_bound(c, a) is a and plot_training(tmp_path / "model.pbg", ax=b) is b
    *_, last, total = a.patches
    assert last.get_x() + last.get_width() == pytest.approx(c.gibbs_bound) and total.get_width() == c.gibbs_bound
    assert [list(line.get_ydata()) for line in b.lines] == [list(history[key]) for key in ("bound", "risk")]
    assert list(plot_kl(model).lines[0].get_ydata()) == list(history["kl"])
    widths = [bar.get_width() for bar in plot_comparison(model).patches]
    assert widths == [c.prediction_bound, c.gibbs_bound, c.holdout_bound, c.baseline_risk]


def test_other_histories(models):
    model = copy.copy(models["linear"])
    assert [line.get_label() for line in plot_training(model).lines] == ["Validation loss", "Training risk"]
    model.model_ = replace(model.model_, fit=replace(model.model_.fit, history=()))
    assert [plot(model).texts[0].get_text() for plot in (plot_training, plot_kl)] == ["Not recorded"] * 2


def test_plots_use_no_shared_state(models, monkeypatch):
    monkeypatch.setattr(MathTextParser, "parse", lambda *_, **__: pytest.fail("mathtext was called"))
    with matplotlib.rc_context({"axes.formatter.use_mathtext": True}):
        before = dict(dict.items(matplotlib.rcParams)), pyplot.get_fignums()
        for plot in (plot_bound, plot_comparison, plot_training, plot_kl):
            plot(models["table"]).figure.savefig(io.BytesIO(), format="png")
        assert (dict(dict.items(matplotlib.rcParams)), pyplot.get_fignums()) == before
