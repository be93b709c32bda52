"""SPSS and Stata store a category as a code, and may give codes labels, such as 1 for "died"."""

from collections.abc import Iterable
from typing import Any

import pandas as pd

from pbgnet.tables.cells import tidy, to_key, to_number
from pbgnet.tables.columns import Column

ValueLabels = dict[Any, str]


def labels_suit(codes: pd.Series, labels: ValueLabels, fitted: Column | None = None) -> bool:
    """Whether to read the labels in place of the codes.

    They must lose nothing, so each code needs a label of its own. A model reads those that it was `fitted` on.
    """
    if fitted is not None and fitted.kind == "number" and not _are_numbers(labels.values()):
        return False
    known = set(fitted.categories if fitted else ())
    by_label, by_code = len(known & _keys(labels.values())), len(known & _keys(labels))
    if by_label != by_code:
        return by_label > by_code
    found = [labels.get(code) for code in codes.dropna().unique() if code != ""]
    return all(found) and len(set(found)) == len(found)


def with_labels(codes: pd.Series, labels: ValueLabels) -> pd.Series:
    """A code without a label stays as it is."""
    spelled = {code: labels.get(code) or str(code).removesuffix(".0") for code in codes.dropna().unique()}
    return codes.map(spelled).astype("category")


def like_truth(codes: pd.Series, own: ValueLabels, truth: pd.Series, of_truth: ValueLabels) -> pd.Series:
    """A column of answers, as codes if the `truth` is read as codes, and otherwise as labels."""
    if truth.dtype.kind in "iuf":
        return codes
    if own:
        return with_labels(codes, own)
    are_codes = codes.dtype.kind in "iuf" and (codes.dropna() % 1 == 0).all()
    # Where the labels are numbers too, an answer is taken for a label.
    if are_codes and of_truth and not _are_numbers(of_truth.values()):
        return with_labels(codes, of_truth)
    return codes


def _keys(values: Iterable[Any]) -> set[str]:
    return {to_key(tidy(str(value))) for value in values}


def _are_numbers(labels: Iterable[str]) -> bool:
    return all(to_number(tidy(label)) is not None for label in labels)
