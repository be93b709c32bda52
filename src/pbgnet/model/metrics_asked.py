"""From the metrics and the prevalence that a user names to the classes of some rows."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pbgnet.claims.metrics import BRIER, ERROR, GRADE, MISORDERED, OutsideTop, Prevalence
from pbgnet.claims.reported import Wanted, find
from pbgnet.claims.wording import complement
from pbgnet.errors import InputError
from pbgnet.tables.labels import answer_indices, plainly_positive
from pbgnet.tables.names import listing
from pbgnet.tables.schema import Classes


def read_metrics(
    names: Sequence[str], classes: np.ndarray, positive: int | None = None, named: Sequence[Any] = ()
) -> tuple[Wanted, ...]:
    """Of two classes, a metric that names neither is about 1 or yes; or else the `positive` class of a column of
    scores, a class that the user has `named` elsewhere, or the second.
    """
    labels, found = Classes.of(classes).values, {}
    for reported, label in map(find, names):
        if reported.metric is GRADE and labels:
            raise InputError("'mean' is about grades. Give those with --grade, or ask for accuracy.")
        if reported.name in ("error", "mean") or (reported.metric is ERROR and not labels):
            continue  # every certificate has that claim
        if len(labels) < 2:
            raise InputError(
                f"The metric {reported.name} needs two or more classes. To bound the mean of another score with a "
                "known range, such as a capped error, give it as a grade (--grade, or certify_grades)."
            )
        if isinstance(reported.metric, OutsideTop) and reported.metric.k >= len(labels):
            raise InputError(f"With {len(labels)} classes, {reported.name} is always 100%. Ask for a smaller k.")
        key, k = reported.name, None
        if label is not None:
            k = _index(label, classes, f"The metric {reported.name}")
            key = f"{reported.name}:{labels[k]}"
        elif len(labels) == 2 and (reported.over == "class" or reported.metric is MISORDERED):
            guesses = plainly_positive(classes), positive, *answer_indices(list(named), classes).tolist(), 1
            k = next(each for each in guesses if each in (0, 1))
        elif reported.over == "class":
            raise InputError(
                f"There are {len(labels):,} classes, so say which one {reported.name} is about, as in "
                f"'{reported.name}:{labels[0]}'. For the mean over them, use f1_macro, precision_macro or "
                "balanced_accuracy."
            )
        found[key] = Wanted(key, reported, None if k is None else labels[k])
    return tuple(found.values())


def require_scores(metrics: Sequence[Wanted], *, scores: bool, probabilities: bool) -> None:
    for wanted in (each for each in metrics if each.reported.metric.reads_scores):
        if not scores:
            raise InputError(
                f"The metric {wanted.reported.name} needs the model's scores, and there are only its predictions. Give "
                "scores (--score, or scores=), or a model with predict_proba."
            )
        if wanted.reported.metric is BRIER and not probabilities:
            raise InputError(
                "The Brier score is about probabilities that add up to one, and these scores are none. Give "
                "probabilities, or ask for roc_auc, which needs only the scores' order."
            )


def read_prevalence(shares: Mapping[Any, float] | None, classes: np.ndarray) -> Prevalence:
    """One class may be left out, and gets the rest."""
    if not shares:
        return ()
    if len(classes) < 2:
        raise InputError("A prevalence is the share of a class, and there are no two classes here. Leave it out.")
    given = {_index(label, classes, "The prevalence"): float(share) for label, share in shares.items()}
    if len(given) < len(shares):
        raise InputError("The prevalence names one class twice. Keep one of them.")
    others, total = [k for k in range(len(classes)) if k not in given], sum(given.values())
    if len(others) > 1:
        raise InputError(f"The prevalence lacks the classes {listing(classes[others])}. Give all the shares but one.")
    if total >= 1 if others else abs(total - 1) > 1e-6:
        raise InputError(f"The prevalence adds up to {total:g}, but all the classes' shares must add up to 1.")
    return tuple((label, given.get(k, complement(total))) for k, label in enumerate(Classes.of(classes).values))


def _index(label: Any, classes: np.ndarray, who: str) -> int:
    if (k := int(answer_indices([label], classes)[0])) == len(classes):
        raise InputError(f"{who} names the class {label!r}, but the classes are {listing(classes)}.")
    return k
