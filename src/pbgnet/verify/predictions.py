"""A model from outside: its outputs once more from the table, and any comparison with a second model."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import logit

from pbgnet.claims.certificate import Certificate
from pbgnet.model.model import Model
from pbgnet.tables.columns import Column
from pbgnet.tables.labels import answer_digests, answer_indices, read_numbers
from pbgnet.verify.arithmetic import clopper_pearson, kl_inverse
from pbgnet.verify.counts import CHANGED
from pbgnet.verify.metrics import Results
from pbgnet.verify.split import Split
from pbgnet.verify.thresholds import Decisions, check_decisions
from pbgnet.verify.verdict import Check, compare, no_less

_ROUNDING_ERROR = 5e-7  # half of what docs/model-file.md specifies, so that the checker's count is never the larger
_LEAST_PROBABILITY = 1e-300


def check_predictions(model: Model, c: Certificate, split: Split) -> list[Check]:
    columns: Any = model.prediction_columns
    decisions = _decisions(model, split, columns.prediction, columns.scores)
    deployed: Any = model.predictor
    own = decisions.at(deployed.threshold_search.last if deployed.threshold_search else None)
    no_class = int(np.sum(own.predicted == len(model.schema.classes))) if model.schema.classes else 0
    checks = [*check_decisions(c, decisions), compare("answers that are no class", c.no_class, no_class, note=CHANGED)]
    if c.comparison is not None:
        # A near-tie moves both ends, so here the allowance must be the specified one.
        first = replace(decisions, error=2 * decisions.error).at(None)
        checks += _check_comparison(split, c, first, _decisions(model, split, columns.versus, ()).at(None))
    return checks + _check_scale(model, split)


def _numbers(table: Any, names: Sequence[str]) -> np.ndarray:
    numbers = [read_numbers(table[name], Column(name, "number", unit="%")) for name in names]
    return np.array(numbers).reshape(-1, len(table)).T


def _decisions(model: Model, split: Split, prediction: str | None, names: Sequence[str]) -> Decisions:
    columns: Any = model.prediction_columns
    table, schema = split.X.iloc[split.rows], model.schema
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


def _check_comparison(split: Split, c: Certificate, own: Results, other: Results) -> list[Check]:
    model = split.model
    stated: Any = c.comparison
    columns: Any = model.prediction_columns
    wrong_a, wrong_b = own.wrong, other.wrong
    delta, units = c.delta / model.fit.searched, np.arange(len(wrong_a)) if split.groups is None else split.groups

    def interval(a: np.ndarray, b: np.ndarray, counted: np.ndarray) -> tuple[list[float], float, int]:
        sizes = np.bincount(units[counted])
        only_a, only_b = (
            np.sum(np.bincount(units[counted], each[counted]) / sizes.clip(1)) for each in (a & ~b, b & ~a)
        )
        n, both = int(np.count_nonzero(sizes)), round(only_a + only_b)
        if split.groups is None:
            rates, shares = _binomial_ends(both, n, 0.2 * delta), _binomial_ends(round(only_a), both, 0.8 * delta)
            return [rate * (2 * share - 1) for rate in rates for share in shares], (only_a - only_b) / n, n
        most = [
            kl_inverse(min(1.0, total / n), math.log(4 / delta) / n)
            for total in (only_a, only_b, n - only_a, n - only_b)
        ]
        return [1 - most[2] - most[1], most[0] - 1 + most[3]], (only_a - only_b) / n, n

    every = np.ones(len(wrong_a), bool)
    ways = [every] if split.copies is None else [every, ~split.copies]
    high = max(max(interval(wrong_a | own.unsure, wrong_b & ~other.unsure, rows)[0]) for rows in ways)
    low = min(min(interval(wrong_a & ~own.unsure, wrong_b | other.unsure, rows)[0]) for rows in ways)
    _, difference, n = interval(wrong_a, wrong_b, every)
    counts = (
        f"{np.sum(wrong_a & ~wrong_b)} and {np.sum(wrong_b & ~wrong_a)} in {n}, {split.groups is not None}, at {delta}"
    )
    names = columns.prediction or columns.scores[0], columns.versus
    ties = "Rows with tied scores must count against each end in turn. Release 0.3 did not do that: certify again."
    return [
        compare("compared models", ascii(stated.names), ascii(names), note="They are not the columns that were read."),
        compare("tied rows", stated.near_ties, int(np.sum(own.unsure | other.unsure)), note=ties),
        compare(
            "disagreements",
            f"{stated.only_a} and {stated.only_b} in {stated.n}, {stated.grouped}, at {stated.delta}",
            counts,
            note=CHANGED,
        ),
        compare("difference", stated.difference, float(difference), 1e-12, CHANGED),
        no_less("difference's high end", stated.high, high, 1e-7, CHANGED),
        no_less("difference's low end, negated", -stated.low, -low, 1e-7, CHANGED),
    ]


def _binomial_ends(count: int, n: int, delta: float) -> tuple[float, float]:
    return 1 - clopper_pearson(n - count, n, delta / 2), clopper_pearson(count, n, delta / 2)
