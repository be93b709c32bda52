"""What the user asks to have certified beyond the overall error, and the warnings of a poor result."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pbgnet import notices
from pbgnet.claims.certificate import Certificate
from pbgnet.claims.questions import CLASSES, TARGET, Target, complement
from pbgnet.claims.risks import MISS
from pbgnet.claims.wording import SPENT_AGAIN
from pbgnet.errors import InputError, WeakCertificateWarning
from pbgnet.fitting.settings import Settings
from pbgnet.tables.labels import label_indices
from pbgnet.tables.names import listing
from pbgnet.tables.schema import Classes
from pbgnet.tables.subgroups import Breakdown, read_report_by

# With fewer rows, a class's miss rate is mostly chance.
_FEWEST_ROWS_TO_WARN = 5


@dataclass(frozen=True)
class Goals:
    target: Target | None = None
    breakdowns: tuple[Breakdown, ...] = ()

    @classmethod
    def of(cls, candidates: list[Settings], X: Any, classes: np.ndarray) -> "Goals":
        """It refuses, before any training, what no theorem covers."""
        s = candidates[0]
        goals = cls(_target(s, classes), read_report_by(s.report_by, X, len(classes)))
        if goals.target and s.deploy not in ("auto", "network"):
            raise InputError(
                f"{goals.target.parameter} sets one network's threshold, so it cannot go with "
                f"deploy={s.deploy!r}. Leave deploy out."
            )
        if goals.breakdowns and s.deploy == "posterior":
            raise InputError(
                "report_by (--report-by) counts one predictor's own errors, so it cannot go with "
                "deploy='posterior'. Leave deploy out."
            )
        if goals.target and goals.target.risk != MISS.name and any(each.prior != "learned" for each in candidates):
            raise InputError(
                f"No theorem covers {goals.target.parameter} for a network that is drawn, as it is with a random or "
                "transferred prior. Use prior='learned', or max_miss_rate."
            )
        if s.source and (open_ended := [each.column for each in goals.breakdowns if not each.declared]):
            raise InputError(
                f"A transfer may have no prior rows to take the subgroups of {listing(open_ended)} from. Declare "
                "their values: report_by={'sex': ['F', 'M']}, or --report-by sex=F,M."
            )
        return goals

    def __bool__(self) -> bool:
        return bool(self.target or self.breakdowns)


def _target(s: Settings, classes: np.ndarray) -> Target | None:
    if s.max_error is not None:
        return Target("answered_error", float(s.max_error))
    for label, rate in (s.max_miss_rate or s.min_precision or {}).items():
        try:
            (index,) = label_indices([label], classes)
        except InputError:
            raise InputError(f"The target names the class {label!r}, but the classes are {listing(classes)}.") from None
        value = Classes.of(classes).values[index]
        return (
            Target("miss", float(rate), value)
            if s.max_miss_rate
            else Target("false_discovery", complement(rate), value)
        )
    return None


def _warn_of_missed_classes(c: Certificate) -> None:
    missed = [
        claim
        for claim in c.section(CLASSES)
        if claim.risk == MISS.name and claim.n >= _FEWEST_ROWS_TO_WARN and (claim.empirical or 0) > 0.5
    ]
    if missed and not c.section(TARGET):
        worst = max(missed, key=lambda claim: claim.empirical or 0)
        others = f", and over half of {len(missed) - 1:,} more" if len(missed) > 1 else ""
        notices.warn(
            f"The model misses {worst.empirical:.0%} of class {worst.label!r}{others}. To limit "
            f"that, set max_miss_rate={{{worst.label!r}: 0.2}} (--max-miss-rate LABEL=0.2). {SPENT_AGAIN}"
        )


def warn_if_poor(c: Certificate) -> None:
    _warn_of_missed_classes(c)
    if c.weak:
        unit = c.main_claim.unit
        remedy = f"More {'groups' if unit == 'group' else 'rows'} or better columns"
        notices.warn(
            f"The certificate is weak: it promises no more than guessing would. {remedy} would help.",
            WeakCertificateWarning,
        )
