"""A model from outside: its outputs once more from the table, and any comparison with a second model."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np
import pandas as pd
from scipy.special import logit

from pbgnet.claims.certificate import Certificate
from pbgnet.claims.comparison import Comparison
from pbgnet.model.model import Model
from pbgnet.tables.columns import Column
from pbgnet.tables.grades import read_grades
from pbgnet.tables.labels import answer_digests, answer_indices, read_numbers
from pbgnet.verify.arithmetic import clopper_pearson, kl_inverse
from pbgnet.verify.counts import CHANGED
from pbgnet.verify.metrics import TWINS, Results
from pbgnet.verify.split import Split
from pbgnet.verify.terms import Found
from pbgnet.verify.thresholds import Decisions, check_decisions
from pbgnet.verify.verdict import Check, compare, no_less

_ROUNDING_ERROR = 5e-7  # half of what docs/model-file.md specifies, so that the checker's count is never the larger
_LEAST_PROBABILITY = 1e-300


def check_predictions(model: Model, c: Certificate, split: Split) -> list[Check]:
    columns: Any = model.prediction_columns
    decisions = _decisions(model, split, columns.prediction or columns.grade, columns.scores)
    deployed: Any = model.predictor
    own = decisions.at(deployed.threshold_search.last if deployed.threshold_search else None)
    no_class = int(np.sum(own.predicted == len(model.schema.classes))) if model.schema.classes else 0
    checks = [*check_decisions(c, decisions), compare("answers that are no class", c.no_class, no_class, note=CHANGED)]
    # A near-tie moves both ends, so here the allowance must be the specified one.
    first = c.comparisons and replace(decisions, error=2 * decisions.error).at(None)
    for stated, name in zip(c.comparisons, columns.versus, strict=True):
        checks += _check_comparison(
            split, c, stated, name, cast(Results, first), _decisions(model, split, name, ()).at(None)
        )
    return checks + _check_scale(model, split) + _check_sampling(model, c, split, decisions)


def _check_sampling(model: Model, c: Certificate, split: Split, decisions: Decisions) -> list[Check]:
    weights, checks = split.drawing.weights, []
    if weights is not None:
        same = split.groups is None or pd.Series(weights).groupby(split.groups).nunique().max() == 1
        note = "No weight may be above the stated largest, and a group's rows must share theirs."
        checks.append(
            Check("largest weight, over the stated one", 1.0, weights.max(), same and weights.max() <= 1, note=note)
        )
    if weights is not None and (classes := len(model.schema.classes)):
        shares = np.bincount(split.labels, weights, classes) / weights.sum()
        gap = float(np.abs(shares - (model.fit.class_weights or 2)).max())
        checks.append(compare("gap in the classes' weights", 0.0, gap, 1e-9, CHANGED))
    if split.drawing.judge is not None:
        missing = np.isnan(decisions.outputs[:, 0])
        whole = split.groups is None or pd.Series(missing).groupby(split.groups).nunique().max() == 1
        checks.append(
            compare(
                "rows that only the judge graded", c.basis.judged, int(missing.sum()) if whole else None, note=CHANGED
            )
        )
    return checks


def _numbers(table: Any, names: Sequence[str]) -> np.ndarray:
    numbers = [read_numbers(table[name], Column(name, "number", unit="%")) for name in names]
    return np.array(numbers).reshape(-1, len(table)).T


def _decisions(model: Model, split: Split, prediction: str | None, names: Sequence[str]) -> Decisions:
    columns: Any = model.prediction_columns
    table, schema = split.X.iloc[split.rows], model.schema
    if schema.grading:
        x = read_grades(table[prediction], schema.grading, may_be_missing=bool(columns.judge))[:, None]
        return Decisions(model, split, x, 0 * x)
    x = _numbers(table, names)
    if schema.number:
        x = np.column_stack([read_numbers(table[prediction], schema.number), x if names else np.ones((len(x), 2))])
        return Decisions(model, split, x, 0 * x)
    if schema.open_answers:
        return Decisions(model, split, x, x, answer_digests(table[prediction]))
    if columns.percent:
        x = x / 100
    if not columns.probabilities:
        x = (x - columns.shift) * columns.gain
    else:
        most = -math.log(_LEAST_PROBABILITY)
        x = logit(x).clip(-most, most) if len(names) == 1 else np.log(x).clip(-most)
    if len(names) == 1:
        x = x * (np.arange(2) == columns.positive)
    said = None if prediction is None else answer_indices(table[prediction], schema.classes.labels)
    return Decisions(model, split, x, np.full(x.shape, _ROUNDING_ERROR), said)


def _check_scale(model: Model, split: Split) -> list[Check]:
    """The scale is the thresholds' unit, and the start is where they are first tested. Neither may be chosen."""
    deployed: Any = model.predictor
    columns, rows, shift, gain, due = deployed.prediction_columns, model.fit.prior_rows, 0.0, 1.0, 0
    if rows:
        scores = _numbers(split.X.iloc[split.prior], columns.scores)
        due = min(200, math.ceil((model.fit.groups or model.fit.rows) / 10))
        if columns.centre == "median":
            shift = float(np.median(scores))
        else:
            ordered, quarter = np.sort(scores, axis=None), scores.size // 4
            shift, due = float(np.mean(ordered[quarter : scores.size - quarter])), max(due, 5)
        if np.ptp(scores):
            gain = 1 / float(np.mean(np.abs(scores - shift)))
    aside = rows if split.all_groups is None else len(np.unique(split.all_groups[split.prior]))
    wanted, note = deployed.requirement, "It must be fixed without the rows that it is tested on."
    return [
        compare("split", f"seed {model.fit.seed}, {aside} set aside", f"seed 0, {due} set aside", note=note),
        compare("shift of the scores", columns.shift, shift, 1e-12 * (abs(shift) + 1 / gain), note),
        compare("gain of the scores", columns.gain, gain, 1e-9 * gain, note),
        compare("scale of the outputs", deployed.log_odds_scale, 1.0, note=note),
        Check("start", None, None, not wanted or wanted.risk == "miss" or wanted.several_starts, note=note),
    ]


def _check_comparison(
    split: Split, c: Certificate, stated: Comparison, name: str, own: Results, other: Results
) -> list[Check]:
    model, drawing = split.model, split.drawing
    columns: Any = model.prediction_columns
    a, b = (each.wrong * 1.0 if each.grades is None else each.grades for each in (own, other))
    delta, width = c.delta / model.fit.searched / len(columns.versus), stated.grading.width if stated.grading else 1.0
    share = delta / 2 if stated.margin is None else delta

    def terms(gaps: np.ndarray, kept: np.ndarray) -> Found:
        if drawing.prevalence is None:
            return drawing.terms((1 + gaps) / 2, kept)
        return drawing.at_prevalence(TWINS["grade"], None, (1 + gaps) / 2, True, own.true, kept, drawing.prevalence)

    def most(gaps: np.ndarray, kept: np.ndarray) -> float:
        if stated.theorem != "discordant":
            return 2 * terms(gaps, kept).bound(share) - 1
        lost, won = (drawing.terms(each.clip(0), kept) for each in (gaps, -gaps))
        if split.groups is not None:
            ends = (
                kl_inverse(min(1.0, k / lost.n), math.log(2 / share) / lost.n)
                for k in (lost.errors, won.n - won.errors)
            )
            return sum(ends) - 1
        # Release 0.3 bounded how often the two disagree, and which of them is then wrong.
        both = round(lost.errors + won.errors)
        rates, shares = _binomial_ends(both, lost.n, 0.2 * delta), _binomial_ends(round(lost.errors), both, 0.8 * delta)
        return max(rate * (2 * each - 1) for rate in rates for each in shares)

    high = max(most(np.where(own.unsure, 1, a) - np.where(other.unsure, 0, b), kept) for kept in split.ways)
    low = -1.0
    if stated.margin is None:
        low = -max(most(np.where(other.unsure, 1, b) - np.where(own.unsure, 0, a), kept) for kept in split.ways)
    found = terms(a - b, split.ways[0])
    due = "discordant" if found.theorem == "hoeffding" else found.theorem
    old = found.theorem == "gaffke" and stated.margin is None and stated.grading is None
    counts = f"{np.sum(a > b)} and {np.sum(b > a)} in {found.n}, {split.groups is not None}, at {delta}"
    ties = "Rows with tied scores must count against each end in turn. Release 0.3 did not do that: certify again."
    names, slack = (columns.prediction or columns.grade or columns.scores[0], name), 2e-5 * width
    return [
        compare("compared models", ascii(stated.names), ascii(names), note="They are not the columns that were read."),
        Check("theorem of the comparison", stated.theorem, due, stated.theorem in (due, "discordant" if old else due)),
        compare("tied rows", stated.near_ties, int(np.sum(own.unsure | other.unsure)), note=ties),
        compare(
            "disagreements",
            f"{stated.only_a} and {stated.only_b} in {stated.n}, {stated.grouped}, at {stated.delta}",
            counts,
            note=CHANGED,
        ),
        compare("difference", stated.difference, width * (2 * found.errors / found.n - 1), 1e-12 * width, CHANGED),
        no_less("difference's high end", stated.high, high * width, slack, CHANGED),
        no_less("difference's low end, negated", -stated.low, -low * width, slack, CHANGED),
    ]


def _binomial_ends(count: int, n: int, delta: float) -> tuple[float, float]:
    return 1 - clopper_pearson(n - count, n, delta / 2), clopper_pearson(count, n, delta / 2)
