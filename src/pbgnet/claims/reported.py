"""The metrics that people report, by scikit-learn's names. Each follows from one claim, or from one for each class."""

import re
from dataclasses import dataclass, field
from statistics import fmean
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from pbgnet.claims import metrics
from pbgnet.claims.metrics import Label, Metric
from pbgnet.claims.wording import amount, limit
from pbgnet.errors import InputError

if TYPE_CHECKING:
    from pbgnet.claims.claim import Claim


class Reported(NamedTuple):
    """It is about all the "rows", one "class", or is the mean over the "classes" of what its `metric` gives."""

    name: str
    words: str
    metric: Metric
    over: Literal["rows", "class", "classes"] = "rows"
    as_percent: bool = True
    higher_is_better: bool = True


_LISTED = (
    Reported("accuracy", "accuracy", metrics.ERROR),
    Reported("precision", "precision (PPV)", metrics.FALSE_DISCOVERY, "class"),
    Reported("recall", "recall (sensitivity)", metrics.MISS, "class"),
    Reported("specificity", "specificity", metrics.FALSE_ALARM, "class"),
    Reported("npv", "negative predictive value", metrics.FALSE_OMISSION, "class"),
    Reported("f1", "F1", metrics.JACCARD, "class", as_percent=False),
    Reported("f1_macro", "macro-F1", metrics.JACCARD, "classes", as_percent=False),
    Reported("precision_macro", "macro-averaged precision", metrics.FALSE_DISCOVERY, "classes"),
    Reported("balanced_accuracy", "balanced accuracy", metrics.MISS, "classes"),
    Reported("roc_auc", "ROC AUC", metrics.MISORDERED, "classes", as_percent=False),
    Reported("brier_score", "Brier score", metrics.BRIER, as_percent=False, higher_is_better=False),
)
_REPORTED = {
    each.name: each
    for each in (
        *_LISTED,
        *(Reported(f"top_{k}_accuracy", f"top-{k} accuracy", each) for k, each in metrics.OUTSIDE_TOP.items()),
        Reported("error", "error", metrics.ERROR, higher_is_better=False),
        Reported("mean", "mean grade", metrics.GRADE),
    )
}
_SYNONYMS = {
    **{"sensitivity": "recall", "ppv": "precision", "negative_predictive_value": "npv", "grade": "mean"},
    **{"macro_f1": "f1_macro", "recall_macro": "balanced_accuracy", "top_k_accuracy": "top_2_accuracy"},
    **{"auc": "roc_auc", "roc_auc_ovr": "roc_auc", "brier": "brier_score", "neg_brier_score": "brier_score"},
    "brier_score_loss": "brier_score",
}


def find(text: str) -> tuple[Reported, str | None]:
    """The metric that a text such as "f1" or "recall:died" names, and any class.

    >>> [(each.name, label) for each, label in map(find, ["Sensitivity:died", "top-5 accuracy", "f1_score"])]
    [('recall', 'died'), ('top_5_accuracy', None), ('f1', None)]
    """
    name, colon, label = str(text).partition(":")
    name = re.sub(r"[\s-]+", "_", name.strip().casefold())
    for key in (name, name.removesuffix("_score")):
        if (found := _REPORTED.get(_SYNONYMS.get(key, key))) is None:
            continue
        if colon and found.over != "class" and found.metric is not metrics.MISORDERED:
            raise InputError(f"The metric {found.name} is about all the classes, so leave out {colon + label!r}.")
        return found, label.strip() if colon else None
    if "," in name:
        raise InputError(f"There is no metric {text!r}. Name one at a time, as in --metric f1 --metric roc_auc.")
    names = ", ".join(each.name for each in _LISTED)
    raise InputError(
        f"There is no metric {text!r}. There are {names} and top_k_accuracy, such as top_5_accuracy. To bound the "
        "mean of any other score with a known range, give it as a grade (--grade, or certify_grades)."
    )


class Wanted(NamedTuple):
    """A metric that was asked for, and its class if it has one. Its `key` names the class only if the user did."""

    key: str
    reported: Reported
    label: Label | None = None


@dataclass(frozen=True)
class MetricBound:
    """A metric as it was `measured`, and its `bound` on the bad side: F1 is at least that, a Brier score at most.

    Attributes:
        label: The class, if it is about one.
        claims: Those that it follows from. They hold jointly.
    """

    name: str
    label: Label | None
    measured: float | None
    bound: float
    higher_is_better: bool
    as_percent: bool = field(repr=False)
    subject: str = field(repr=False)
    claims: tuple["Claim", ...] = field(repr=False)

    @classmethod
    def of(cls, reported: Reported, claims: list["Claim"]) -> "MetricBound":
        first, higher, as_percent = claims[0], reported.higher_is_better, reported.as_percent
        if first.grading is not None:
            higher, as_percent = not first.grading.lower_is_better, first.grading.as_percent

        def value(claim: "Claim", loss: float) -> float:
            return loss if reported.name == "error" else claim.reported(loss)

        measured = [value(claim, claim.empirical) for claim in claims if claim.empirical is not None]
        label = first.label if len(claims) == 1 else None
        words = reported.words if label is None else f"{reported.words} for {label!r}"
        if first.metric is metrics.GROUP_F1:  # which differs from the F1 of all their rows together
            words += f" of a {first.noun}, on average"
        return cls(
            reported.name,
            label,
            fmean(measured) if measured else None,
            fmean(value(claim, claim.bound) for claim in claims),
            higher,
            as_percent,
            words,
            tuple(claims),
        )

    @property
    def stated(self) -> str:
        return limit(self.bound, higher_is_better=self.higher_is_better, as_percent=self.as_percent)

    @property
    def as_measured(self) -> str:
        return "nothing" if self.measured is None else amount(self.measured, self.as_percent)

    @property
    def working(self) -> str:
        first = self.claims[0]
        if len(self.claims) > 1:
            return f"the mean over {len(self.claims):,} classes, each with a bound like this one: {first.working}"
        return f"what follows from this bound on the {first.subject}: {first.working}"

    def __str__(self) -> str:
        return f"{self.subject} {self.stated}"

    def to_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("name", "label", "measured", "bound", "higher_is_better")}
