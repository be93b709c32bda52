"""Class labels as files spell them."""

import re
from typing import Any

import numpy as np
import pandas as pd

from pbgnet.errors import InputError
from pbgnet.sample.cells import MISSING, PLAIN_NUMBER, as_text, distinct, show, tidy, to_key
from pbgnet.sample.names import listing

MAX_FRACTIONAL_CLASSES = 20


def _series(cells: Any) -> pd.Series:
    if isinstance(cells, pd.Series):
        return cells
    array = np.asarray(cells, dtype=object if isinstance(cells, list | tuple) else None)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        raise InputError(f"The labels have shape {array.shape}. Give one label for each row.")
    if array.dtype.kind == "S":
        array = np.char.decode(array, errors="replace")
    return pd.Series(array, dtype=object if array.dtype.kind in "OU" else None)


def clean_labels(cells: Any) -> np.ndarray:
    """Labels read from a file, as int64 if all are whole numbers and otherwise as text.

    Spellings that differ by padding, case or a final full stop become the commonest, without the stop.
    """
    codes, texts = distinct(as_text(_series(cells)))
    tidied = [tidy(text) for text in texts]
    missing = np.flatnonzero(np.array([text in MISSING for text in tidied], bool)[codes])
    if len(missing):
        raise InputError(
            f"Row {missing[0] + 1} has no label: it reads {show(texts[codes[missing[0]]])} "
            f"({len(missing):,} such row(s) in all). Fill in the labels, or remove those rows."
        )
    groups = tidied
    if all(re.fullmatch(PLAIN_NUMBER, text) for text in tidied):
        numbers = np.array([float(text) for text in tidied])
        if np.all((numbers == np.floor(numbers)) & (np.abs(numbers) < 2.0**63)):
            return np.array([int(to_key(text)) for text in tidied], np.int64)[codes]
        count = len(np.unique(numbers))
        if count > MAX_FRACTIONAL_CLASSES or count > max(5, len(codes) / 2):
            raise InputError(
                f"The labels look like a continuous target: {count:,} different numbers, such as "
                f"{listing(texts[:3])}. Choose a column of classes (--target), or bin this one into classes."
            )
        groups = [repr(number) for number in numbers.tolist()]
    groups = [text.rstrip(". ") or text for text in groups]
    votes: dict[str, dict[str, int]] = {}
    for group, text, count in zip(groups, texts, np.bincount(codes).tolist(), strict=True):
        spelling = text.strip().rstrip(". ") or text.strip()
        tally = votes.setdefault(group, {})
        tally[spelling] = tally.get(spelling, 0) + count
    chosen = {group: min(tally, key=lambda s: (-tally[s], s)) for group, tally in votes.items()}
    return np.array([chosen[group] for group in groups], dtype=object)[codes]


def label_indices(labels: Any, classes: Any) -> np.ndarray:
    """Each label's position in `classes`. A label spelled exactly like a class wins over a looser match."""
    class_codes, class_texts = distinct(as_text(_series(classes)))
    names = [class_texts[code] for code in class_codes]
    exact = {name: i for i, name in enumerate(names)}
    loose: dict[str, list[int]] = {}
    for i, name in enumerate(names):
        loose.setdefault(to_key(tidy(name)) or tidy(name), []).append(i)
    codes, texts = distinct(as_text(_series(labels)))
    indices = np.empty(len(texts), np.int64)
    for code, text in enumerate(texts):
        matches = [exact[text]] if text in exact else loose.get(to_key(tidy(text)) or tidy(text), [])
        if len(matches) != 1:
            raise InputError(
                f"The label {show(text)} in row {np.argmax(codes == code) + 1} is "
                f"{'ambiguous among' if matches else 'unknown. It is not one of'} the classes "
                f"{listing(names)}. Correct it, or fit again on data that holds it."
            )
        indices[code] = matches[0]
    return indices[codes]
