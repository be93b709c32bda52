"""Which class each column of scores is for, and what kind of number it holds."""

import re
import shlex
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from pbgnet.errors import InputError
from pbgnet.predictors.given import Given, read_scores
from pbgnet.tables.cells import show
from pbgnet.tables.labels import answer_indices, clean_labels, label_indices
from pbgnet.tables.names import listing
from pbgnet.tables.schema import Truths

# If no more scores than this lie outside [0, 1], the others are probabilities, and those few are mistakes.
_MOST_STRAYS = 0.01
_POSITIVE = ("1", "yes", "positive")
# By so many standard errors, scores that were taken for one class's are plainly the other's.
_REVERSED_Z = 4.0


def are_probabilities(scores: np.ndarray) -> bool:
    return bool(np.mean((scores < 0) | (scores > 1)) <= _MOST_STRAYS)


def arrange_scores(
    table: pd.DataFrame, given: Given, named: Mapping[str, Any], truths: Truths, targeted: Any
) -> tuple[Given, Truths]:
    """`named` has each column's class, or None. A class that has scores and no rows joins the `truths`' classes.

    `targeted` is the class that a target names, if there is one.
    """
    classes, scores = truths.classes, read_scores(table, list(named))
    found = [_class_of(name, label, classes) for name, label in named.items()]
    given = replace(given, scores=tuple(named), probabilities=are_probabilities(scores))
    if len(named) == 1:
        return replace(
            given, positive=_positive(*next(iter(named.items())), found[0], scores[:, 0], truths, targeted)
        ), truths
    if sorted(k for k in found if k is not None) == list(range(len(classes))):
        spelled = [
            (label or name) if k is None else classes[k] for (name, label), k in zip(named.items(), found, strict=True)
        ]
        if None in found:
            spelled = list(clean_labels(spelled, exact=True))
            wider = np.unique(np.array(spelled))
            truths = Truths(label_indices(classes, wider)[truths.labels], wider)
        columns = dict(zip(label_indices(spelled, truths.classes).tolist(), named, strict=True))
        return replace(given, scores=tuple(columns[k] for k in sorted(columns))), truths
    if len(named) == len(classes) and not any(named.values()):
        return given, truths
    raise InputError(
        f"The columns of scores are {listing(named)}, and the classes are {listing(classes)}. Give one column for each "
        "class, and name its class, as in --score spam=p_spam, or by a DataFrame's columns."
    )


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
    """The class whose score a single column is: the one named, or else 1, yes, a target's class, or the second."""
    labels, classes, _ = truths
    if len(classes) != 2:
        raise InputError(
            f"One column of scores serves two classes, and the labels have {len(classes):,}: {listing(classes)}. Give "
            "a column for each class, or give the predictions."
        )
    if label is not None:
        return int(label_indices([label], classes)[0])
    likely = answer_indices([*_POSITIVE, str(targeted)], classes).tolist()
    positive = next(k for k in (named, *likely, 1) if k is not None and k < 2)
    high, own = np.sign(scores - np.median(scores)), labels == positive
    if np.sum((high - high.mean())[own]) < -_REVERSED_Z * high.std() * np.sqrt(own.sum() * (1 - own.mean())):
        other = classes.tolist()[1 - positive]
        raise InputError(
            f"{show(column)} was taken for the score of {show(classes[positive])}, but it is higher for {show(other)}. "
            f"Name its class: --score {shlex.quote(f'{other}={column}')}, or scores={{{other!r}: …}} in Python."
        )
    return positive
