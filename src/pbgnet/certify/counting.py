"""From a predictor's outputs to what it did on each row, and from there to each question's tally."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from types import MappingProxyType
from typing import NamedTuple

import numpy as np
import pandas as pd

from pbgnet.certify.decisions import Outputs, Threshold, classify, probabilities_of, sum_error, threshold_of
from pbgnet.claims.design import Design
from pbgnet.claims.metrics import ERROR, Label, Outcomes, Subgroup
from pbgnet.claims.plan import OVERALL, Question, Tally
from pbgnet.claims.rule import DecisionRule
from pbgnet.limits import LARGE_ERRORS

# Decimals are not exact in binary. That is forgiven up to this share of the tolerance, however large the numbers are.
_MOST_FORGIVEN = 1e-6


class Truth(NamedTuple):
    """What is known of some rows without a predictor.

    Attributes:
        values: Each row's index among the `labels`. Without labels, its number or the digest of its open answer.
        subgroups: Which rows are in each subgroup.
    """

    values: np.ndarray
    labels: Sequence[Label] = ()
    subgroups: Mapping[Subgroup, np.ndarray] = MappingProxyType({})
    of_numbers: bool = False

    def take(self, rows: np.ndarray) -> "Truth":
        return self._replace(values=self.values[rows], subgroups={k: mask[rows] for k, mask in self.subgroups.items()})


@dataclass(frozen=True)
class Evaluation:
    """A predictor's outputs on some labelled rows, and how those rows were drawn."""

    outputs: Outputs
    truth: Truth
    design: Design

    def outcomes(self, rule: DecisionRule, *, with_scores: bool = False) -> Outcomes:
        """Under the rule's threshold and tolerance. `coverage.py` adds whom its sets cover."""
        if self.truth.of_numbers:
            return self._of_numbers(rule.tolerance or np.inf)
        outcomes = self.at(threshold_of(rule, self.truth.labels), rule.log_odds_scale)
        if with_scores:
            return replace(outcomes, probabilities=probabilities_of(self.outputs.values, rule.log_odds_scale))
        return outcomes

    def at(self, threshold: Threshold | None, log_odds_scale: float) -> Outcomes:
        found = classify(self.outputs, log_odds_scale, threshold, scored=False)
        return Outcomes(
            self.truth.values, found.predicted, found.unsure, abstains=found.abstains, may_abstain=found.may_abstain
        )

    def _of_numbers(self, tolerance: float) -> Outcomes:
        true, predicted, rounding = self.truth.values, self.outputs.values[:, 0], self.outputs.rounding_error
        gap, size = np.abs(true - predicted), np.abs(predicted) + np.abs(true)
        if rounding is None:
            # 70.9 − 70.8 is 0.1 as written, and 0.10000000000000853 in float64.
            forgiven = np.minimum(2 * np.finfo(np.float64).eps * size, _MOST_FORGIVEN * tolerance)
            return Outcomes(true, predicted, np.zeros(len(gap), bool), tolerance + forgiven)
        unsure = (gap <= tolerance) & ~(gap + rounding[:, 0] + sum_error(0) * size <= tolerance)
        return Outcomes(true, predicted, unsure, np.full(len(gap), tolerance))

    def tallies(self, questions: Iterable[Question], outcomes: Outcomes) -> list[Tally]:
        return [self._tally(question, outcomes) for question in questions]

    def _tally(self, question: Question, outcomes: Outcomes) -> Tally:
        c = None if question.label is None else list(self.truth.labels).index(question.label)
        values, among, near_ties = question.metric.losses(outcomes, c)
        within = True if question.subgroup is None else self.truth.subgroups[question.subgroup]
        losses, counted, design = (
            question.metric.scaled(values),
            np.broadcast_to(among & within, len(values)),
            self.design,
        )
        total, n = design.terms(losses, counted)
        return Tally(
            question, total, n, design.count(near_ties & counted), design.unit, design.distinct_terms(losses, counted)
        )

    def overall(self) -> Tally:
        """The error of a classifier without a threshold."""
        return self._tally(OVERALL, self.at(None, 1.0))

    def mistakes(self) -> np.ndarray:
        """The rows that it gets wrong without a threshold; or of numbers, those with the largest errors."""
        if not self.truth.of_numbers:
            return ERROR.loss(self.at(None, 1.0))
        errors = np.abs(self.truth.values - self.outputs.values[:, 0])
        return errors > np.quantile(errors, 1 - LARGE_ERRORS)

    def merged(self, *keys: np.ndarray | None) -> tuple["Evaluation", np.ndarray]:
        """One row for all that agree in their class and in these `keys`, which makes many counts quick; and which."""
        kinds = self.truth.values
        for key in (each for each in (*keys, self.design.copies, *self.truth.subgroups.values()) if each is not None):
            kinds = pd.factorize(kinds * (int(key.max()) + 1) + key)[0]
        repeats = np.bincount(kinds)
        rows = np.empty(len(repeats), int)
        rows[kinds] = np.arange(len(kinds))
        design = replace(self.design.take(rows), repeats=repeats)
        return Evaluation(self.outputs.take(rows), self.truth.take(rows), design), rows

    @property
    def can_merge(self) -> bool:
        return bool(self.truth.labels) and self.design.groups is None
