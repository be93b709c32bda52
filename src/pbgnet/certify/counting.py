"""From a predictor's outputs to what it did on each row, and from there to each question's tally."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from types import MappingProxyType
from typing import NamedTuple, cast

import numpy as np
import pandas as pd

from pbgnet.certify.class_mix import at_prevalence, of_pairs
from pbgnet.certify.decisions import Outputs, Threshold, classify, sum_error, threshold_of
from pbgnet.claims.design import Design
from pbgnet.claims.metrics import BALANCED_ERROR, ERROR, MISORDERED, Label, Losses, Outcomes, Prevalence, Subgroup
from pbgnet.claims.plan import OVERALL, Question, Tally
from pbgnet.claims.rule import DecisionRule, Grading
from pbgnet.claims.terms import Terms
from pbgnet.limits import LARGE_ERRORS

# Decimals are not exact in binary. That is forgiven up to this share of the tolerance, however large the numbers are.
_MOST_FORGIVEN = 1e-6


class Truth(NamedTuple):
    """What is known of some rows without a predictor.

    Attributes:
        values: Each row's index among the `labels`. Without labels, its number or the digest of its open answer.
        subgroups: Which rows are in each subgroup.
        grading: Set where there is no truth, and each row's output is the loss of its grade.
    """

    values: np.ndarray
    labels: Sequence[Label] = ()
    subgroups: Mapping[Subgroup, np.ndarray] = MappingProxyType({})
    of_numbers: bool = False
    grading: Grading | None = None

    def take(self, rows: np.ndarray) -> "Truth":
        return self._replace(values=self.values[rows], subgroups={k: mask[rows] for k, mask in self.subgroups.items()})


@dataclass(frozen=True)
class Evaluation:
    """A predictor's outputs on some labelled rows, how those rows were drawn, and any `prevalence` to measure it at."""

    outputs: Outputs
    truth: Truth
    design: Design
    prevalence: Prevalence = ()

    def outcomes(self, rule: DecisionRule, *, with_scores: bool = False) -> Outcomes:
        """Under the rule's threshold and tolerance. `coverage.py` adds whom its sets cover."""
        true, (values, rounding) = self.truth.values, self.outputs[:2]
        if self.truth.grading:
            return Outcomes(true, true, np.zeros(len(true), bool), grades=values[:, 0])
        if self.truth.of_numbers:
            return self._of_numbers(rule.tolerance or np.inf)
        outcomes = self.at(threshold_of(rule, self.truth.labels), rule.log_odds_scale)
        if with_scores:
            scale = rule.log_odds_scale
            return replace(outcomes, scores=values * scale, score_error=0.0 if rounding is None else rounding * scale)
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
        metric, design, labels, true = question.metric, self.design, list(self.truth.labels), self.truth.values
        c, shares = None if question.label is None else labels.index(question.label), self._mix_for(question)
        losses = Losses(true, False)
        if metric is not MISORDERED:
            losses = metric.losses(outcomes, c)
            losses = losses._replace(values=metric.scaled(losses.values))
        if question.subgroup is not None:
            losses = losses._replace(counted=losses.counted & self.truth.subgroups[question.subgroup])

        def terms(kept: np.ndarray) -> Terms:
            if metric is MISORDERED:
                return of_pairs(MISORDERED.ranking(outcomes, cast(int, c)), true == c, kept, design)
            if shares is not None:
                return at_prevalence(metric, c, losses, true, kept, design, shares)
            return design.terms(losses.values, losses.counted & kept, metric.of_group)

        every = np.ones(len(true), bool)
        (total, n, detail), distinct = terms(every), None if design.copies is None else terms(~design.copies)
        return Tally(
            question, total, n, design.count(losses.near_ties & losses.counted & every), design.unit, distinct, detail
        )

    def _mix_for(self, question: Question) -> np.ndarray | None:
        """The classes' shares that a question is about, unless it can be measured on the rows as they are."""
        classes = len(self.truth.labels)
        if question.metric is BALANCED_ERROR:
            return np.full(classes, 1 / classes)
        if self.prevalence and question.metric.depends_on_mix(question.label, classes):
            return np.array([share for _, share in self.prevalence])
        return None

    def overall(self) -> Tally:
        """The error of a classifier without a threshold."""
        return self._tally(OVERALL, self.at(None, 1.0))

    def mistakes(self) -> np.ndarray:
        """The rows that it gets wrong without a threshold; or of numbers, those with the largest errors."""
        if self.truth.grading:
            return self.outputs.values[:, 0] > np.nanmean(self.outputs.values)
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
        return replace(self, outputs=self.outputs.take(rows), truth=self.truth.take(rows), design=design), rows

    @property
    def can_merge(self) -> bool:
        return bool(self.truth.labels) and self.design.groups is None and self.design.weights is None
