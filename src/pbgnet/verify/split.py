"""The labelled rows on each side of a split."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from pbgnet.claims.claim import Claim
from pbgnet.model.model import Model
from pbgnet.tables.subgroups import subgroup_masks
from pbgnet.verify import noise
from pbgnet.verify.metrics import Results, count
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

    @property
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

    def counts(self, claim: Claim, results: Results) -> list[tuple[float, int]]:
        """The claim's errors and terms on all the bound rows, and then on the distinct ones if some are copies."""
        c = None if claim.label is None else self.model.schema.classes.values.index(claim.label)
        within = True if claim.subgroup is None else self.subgroups[claim.subgroup]
        ways = [within] if self.copies is None else [within, within & ~self.copies]
        return [count(claim.risk, c, results, rows, self.groups) for rows in ways]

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
        given, grouped = self.model.prediction_columns is not None, self.all_groups is not None
        rows = np.arange(0 if grouped else len(self.all_labels)) if given else self.prior
        people = None if self.all_groups is None or self.model.fit.clock else self.all_groups[rows]
        note, checks = "Subgroups must be declared, or be the values that the prior rows hold.", []
        for each in (each for each in self.model.fit.breakdowns if not (given and each.declared)):
            due = each.settled(self.X.iloc[rows], people)
            stated, found = (ascii([*k.keys, *[None] * k.others]) for k in (each, due))
            checks.append(compare(f"subgroups of {each.column!a}", stated, found, note=note))
        return checks
