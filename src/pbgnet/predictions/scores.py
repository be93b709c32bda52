"""Which class each column of scores is for."""

import re
import shlex
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from pbgnet.errors import InputError
from pbgnet.predictors.prediction_columns import PredictionColumns, read_scores
from pbgnet.tables.cells import show
from pbgnet.tables.labels import answer_indices, clean_labels, label_indices, plainly_positive
from pbgnet.tables.names import listing
from pbgnet.tables.schema import Truths

# By so many standard errors, scores that were taken for one class's are plainly the other's.
_CLEAR_Z = 4.0


def arrange_scores(
    table: pd.DataFrame, given: PredictionColumns, named: Mapping[str, Any], truths: Truths, targeted: Any
) -> tuple[PredictionColumns, Truths]:
    """`named` has each column's class, or None. A class that has scores and no rows joins the `truths`' classes.

    `targeted` is the class that a requirement names, if there is one.
    """
    classes, scores = truths.classes, read_scores(table, list(named))
    found = [_class_of(name, label, classes) for name, label in named.items()]
    given = replace(given, scores=tuple(named))
    if len(named) == 1:
        ((column, label),) = named.items()
        return replace(given, positive=_positive(column, label, found[0], scores[:, 0], truths, targeted)), truths
    unlabelled = all(label is None for label in named.values())
    if unlabelled and len(named) == len(classes):
        found = _filled_in(found)
    if sorted(k for k in found if k is not None) != list(range(len(classes))):
        raise InputError(
            f"The columns of scores are {listing(named)}, and the classes are {listing(classes)}. Give one column for "
            "each class, and name its class, as in --score spam=p_spam, or by a DataFrame's columns."
        )
    for column, k, leads in zip(named, found, (scores - scores.mean(1, keepdims=True)).T, strict=True):
        if k is not None and named[column] is None and _evidence(leads, truths.labels == k) < -_CLEAR_Z:
            raise _reversed(column, classes.tolist()[k], "the other rows", "LABEL")
    own = [column if label is None else label for column, label in named.items()]
    spelled = [name if k is None else classes[k] for name, k in zip(own, found, strict=True)]
    if None in found:
        wider = np.unique(clean_labels(spelled, exact=True))
        truths = Truths(label_indices(classes, wider)[truths.labels], wider)
    columns = dict(zip(label_indices(spelled, truths.classes).tolist(), named, strict=True))
    return replace(given, scores=tuple(columns[k] for k in sorted(columns))), truths


def _filled_in(found: list[int | None]) -> list[int | None]:
    """Columns whose names tell no class are in the classes' order, unless the other names show another."""
    if all(k in (None, j) for j, k in enumerate(found)):
        return list(range(len(found)))
    spare = set(range(len(found))) - set(found)
    return [min(spare) if k is None and len(spare) == 1 else k for k in found]


def _class_of(column: str, label: Any, classes: np.ndarray) -> int | None:
    """The `label`'s index; or without one, that of the class which the column's name ends or begins with."""
    breaks = [found.span() for found in re.finditer(r"[\W_]+", column)]
    guesses = [
        column,
        *(column[end:].rstrip(")]") for _, end in breaks),
        *(column[:start] for start, _ in breaks[::-1]),
    ]
    indices = answer_indices(guesses if label is None else [label], classes)
    return next((int(k) for k in indices if k < len(classes)), None)


def _positive(column: str, label: Any, named: int | None, scores: np.ndarray, truths: Truths, targeted: Any) -> int:
    """The class whose score a single column is. The rows can only stop a guess, and never change it."""
    labels, classes = truths[:2]
    if len(classes) != 2:
        raise InputError(
            f"One column of scores serves two classes, and the labels have {len(classes):,}: {listing(classes)}. Give "
            "a column for each class, or give the predictions."
        )
    if label is not None:
        return int(label_indices([label], classes)[0])
    plain = plainly_positive(classes)
    guess = next(int(k) for k in (named, plain, *answer_indices([str(targeted)], classes), 1) if k in (0, 1))
    # scikit-learn's habit is the second class's score, so the rows must bear out a requirement on the first.
    in_doubt = named is None and plain is None and guess == 0
    if _evidence(scores, labels == guess) < (_CLEAR_Z if in_doubt else -_CLEAR_Z):
        other = classes.tolist()[1 - guess]
        raise _reversed(column, classes.tolist()[guess], show(other), other)
    return guess


def _evidence(scores: np.ndarray, own: np.ndarray) -> float:
    """By how many standard errors these `own` rows score higher than the others."""
    high = np.sign(scores - np.median(scores))
    return float(np.sum((high - high.mean())[own]) / (high.std() * np.sqrt(own.sum() * (1 - own.mean())) or 1))


def _reversed(column: str, label: Any, others: str, likelier: Any) -> InputError:
    return InputError(
        f"{show(column)} was taken for the score of {show(label)}, but it may well be higher for {others}. Name its "
        f"class: --score {shlex.quote(f'{likelier}={column}')}, or scores={{{likelier!r}: …}} in Python."
    )
