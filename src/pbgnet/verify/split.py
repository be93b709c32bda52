"""The labelled rows on each side of a split."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from pbgnet.claims.claim import Claim
from pbgnet.model.model import Model
from pbgnet.tables.grades import read_grades, read_weights
from pbgnet.tables.subgroups import subgroup_masks
from pbgnet.verify import noise
from pbgnet.verify.metrics import Results
from pbgnet.verify.terms import Drawing, Found
from pbgnet.verify.verdict import Check, compare


@dataclass(frozen=True)
class Split:
    """`X`, `labels` and `groups` are those of all the rows, of which the first `prior_rows` are kept from the bound."""

    model: Model
    X: Any
    all_labels: np.ndarray
    all_groups: np.ndarray | None
    prior_rows: int
    all_copies: np.ndarray | None = None

    @cached_property
    def rows(self) -> np.ndarray:
        return noise.bound_rows(self.model.fit, self.prior_rows, self.all_groups)

    @cached_property
    def labels(self) -> np.ndarray:
        return self.all_labels[self.rows]

    @cached_property
    def groups(self) -> np.ndarray | None:
        return None if self.all_groups is None else noise.bound_groups(self.model.fit, self.all_groups[self.rows])

    @cached_property
    def copies(self) -> np.ndarray | None:
        return None if self.all_copies is None else self.all_copies[self.rows]

    def weights(self, *, distinct: bool = False) -> tuple[np.ndarray, int]:
        """Each bound row's weight, which add up to one over each unit, and the number of units.

        Among the `distinct` rows, a copy has no weight.
        """
        counts = ~self.copies if distinct and self.copies is not None else np.ones(len(self.rows), bool)
        units = np.arange(len(self.rows)) if self.groups is None else self.groups
        sizes = np.bincount(units, counts)
        return counts / np.maximum(sizes[units], 1), int(np.count_nonzero(sizes))

    @cached_property
    def drawing(self) -> Drawing:
        model, columns = self.model, self.model.prediction_columns
        basis: Any = model.certificate and model.certificate.basis
        weights = judge = None
        if columns and columns.weight:
            weights = read_weights(self.X[columns.weight])[self.rows] / basis.max_weight
        if columns and columns.judge and model.schema.grading:
            keys = noise.word(noise.key(0, "judge"), self.rows if self.groups is None else self.groups) >> 32
            judge = read_grades(self.X[columns.judge], model.schema.grading)[self.rows], keys * 1.0
        prevalence = np.array([share for _, share in basis.prevalence]) if basis.prevalence else None
        return Drawing(self.groups, bool(model.fit.clock), weights, basis.sequential, judge, prevalence)

    @property
    def ways(self) -> list[np.ndarray]:
        """All the bound rows, and then the distinct ones if some are copies."""
        every = np.ones(len(self.rows), bool)
        return [every] if self.copies is None else [every, ~self.copies]

    def counts(self, claim: Claim, results: Results) -> list[Found]:
        """The claim's terms, for each of the `ways`."""
        classes = self.model.schema.classes.values
        c = None if claim.label is None else classes.index(claim.label)
        within = True if claim.subgroup is None else self.subgroups[claim.subgroup]
        drawing = self.drawing if claim.predictor == self.model.rule else replace(self.drawing, prevalence=None)
        return [drawing.count(claim.risk, c, results, within, kept, len(classes)) for kept in self.ways]

    @cached_property
    def subgroups(self) -> Any:
        return subgroup_masks(self.model.fit.breakdowns, self.X, self.rows)

    @property
    def prior(self) -> np.ndarray:
        return np.setdiff1d(np.arange(len(self.all_labels)), self.rows)

    def check_groups(self) -> list[Check]:
        if (originals := self.model.fit.row_originals) is not None:
            parted = len(np.intersect1d(originals[self.prior], originals[self.rows]))
            return [compare("copies on both sides", parted, 0, note="A copy must lie on its original's side.")]
        if self.all_groups is None:
            return []
        parted = len(np.intersect1d(self.all_groups[self.prior], self.all_groups[self.rows]))
        return [compare("groups on both sides", parted, 0, note="The split must keep each group whole.")]

    def check_subgroups(self) -> list[Check]:
        """A model from outside has no prior rows of ours. Its own rows name the subgroups, unless they are grouped."""
        given, grouped = (
            self.model.prediction_columns is not None,
            self.all_groups is not None or self.drawing.sequential,
        )
        rows = np.arange(0 if grouped else len(self.all_labels)) if given else self.prior
        people = None if self.all_groups is None or self.model.fit.clock else self.all_groups[rows]
        note, checks = "Subgroups must be declared, or be the values that the prior rows hold.", []
        for each in (each for each in self.model.fit.breakdowns if not (given and each.declared)):
            due = each.settled(self.X.iloc[rows], people)
            stated, found = (ascii([*k.keys, *[None] * k.others]) for k in (each, due))
            checks.append(compare(f"subgroups of {each.column!a}", stated, found, note=note))
        return checks
