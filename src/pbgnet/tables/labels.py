"""Class labels, and the numbers that take their place in a regression, as files spell them."""

import hashlib
import re
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from pbgnet import notices
from pbgnet.errors import InputError
from pbgnet.limits import MAX_CLASSES
from pbgnet.tables.cells import (
    BLANK,
    MISSING,
    PLAIN_NUMBER,
    as_text,
    distinct,
    first_rows,
    read_cells,
    show,
    split_unit,
    tidy,
    to_key,
    to_number,
)
from pbgnet.tables.columns import Column, read_values
from pbgnet.tables.names import listing

MAX_FRACTIONAL_CLASSES = 20
_FEW_ROWS_A_CLASS = 20
_LONGEST_NUMBER = 100  # in characters
_LARGEST_NUMBER = 1e150  # so that squares stay finite
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")  # as Python writes one, and within int64
_PADDED = re.compile(r"[+-]?0[0-9]")
_DECIMAL = re.compile(r"(?:\+|(-))?0*([0-9]+)(?:\.([0-9]+))?")


def as_series(cells: Any) -> pd.Series:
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


def clean_labels(cells: Any, *, exact: bool = False) -> np.ndarray:
    """Labels read from a file, as int64 if all are whole numbers without leading zeros, and otherwise as text.

    Unless they are to be `exact`, spellings of one word or number become the commonest, and NA is no label.
    """
    codes, texts = distinct(as_text(as_series(cells)))
    texts = [text.strip() for text in texts]
    missing = np.flatnonzero(np.array([not text if exact else tidy(text) in MISSING for text in texts], bool)[codes])
    if len(missing):
        text = texts[codes[missing[0]]]
        raise InputError(
            f"Row {missing[0] + 1} has no label: it reads {show(text)} ({len(missing):,} such row(s) in all). "
            f"Fill in the labels, or remove those rows.{' If that is a class, give --exact-labels.' if text else ''}"
        )
    groups = texts if exact else _meanings([tidy(text) for text in texts], len(codes))
    commonest = {group: spellings[0] for group, spellings in _by_group(groups, texts, codes).items()}
    whole = all(_INTEGER.fullmatch(group) for group in commonest) and not any(map(_PADDED.match, commonest.values()))
    labels = [int(group) if whole else commonest[group] for group in groups]
    return np.array(labels, np.int64 if whole else object)[codes]


def _meanings(tidied: list[str], rows: int) -> list[str]:
    """One text for all the spellings that differ only by case or a final full stop, or that are the same number."""
    if not all(re.fullmatch(PLAIN_NUMBER, text) for text in tidied):
        return [_without_stop(text) for text in tidied]
    numbers = np.array([float(text) for text in tidied])
    if np.all((numbers == np.floor(numbers)) & np.isfinite(numbers)):
        return [to_key(text) for text in tidied]
    count = len(np.unique(numbers))
    if count > MAX_FRACTIONAL_CLASSES or count > max(5, rows / 2):
        raise InputError(
            f"The labels look like a continuous target: {count:,} different numbers, such as "
            f"{listing(tidied[:3])}. To predict numbers, give --regression. Otherwise choose a column of "
            "classes, or if these are codes, give --exact-labels."
        )
    return [repr(number) for number in numbers.tolist()]


def _without_stop(text: str) -> str:
    return text.rstrip(". ") or text


def _by_group(groups: list[Any], texts: list[str], codes: np.ndarray) -> dict[Any, list[str]]:
    """Each group's spellings, the commonest first."""
    votes: dict[Any, Counter[str]] = {}
    for group, text, count in zip(groups, texts, np.bincount(codes).tolist(), strict=True):
        votes.setdefault(group, Counter())[text] += count
    return {group: sorted(tally, key=lambda text: (-tally[text], text)) for group, tally in votes.items()}


def label_spellings(cells: Any, labels: np.ndarray, *, may_merge: bool = False) -> tuple[tuple[str, str], ...]:
    """Pairs of a class and its commonest spelling, where those differ.

    Spellings that differ by more than case and padding may be different classes, so the user must say `may_merge`.
    """
    codes, texts = distinct(as_text(as_series(cells)))
    classes = labels[first_rows(codes)].tolist()
    spellings = _by_group(classes, [text.strip() for text in texts], codes)
    for each in spellings.values():
        if len(set(map(tidy, each))) > 1 and not may_merge:
            raise InputError(
                f"The labels {listing(each, 5)} may be one class or several. Give --merge-labels to make them one, or "
                "--exact-labels to keep them apart."
            )
    if merged := [listing(each, 5) for each in spellings.values() if len(each) > 1]:
        example = f": {'; '.join(merged[:10])}"
        notices.warn(
            f"Some spellings of a label count as one class{example}. To keep them apart, give --exact-labels.",
            example=example,
        )
    return tuple((str(label), each[0]) for label, each in spellings.items() if each[0] != str(label))


def looks_continuous(classes: np.ndarray, counts: np.ndarray) -> bool:
    """Whether the classes are many numbers with few rows each, as prices or ages would be."""
    if len(classes) <= MAX_FRACTIONAL_CLASSES or (
        np.median(counts) >= _FEW_ROWS_A_CLASS and np.mean(counts == 1) < 0.1
    ):
        return False
    numbers = [to_number(split_unit(tidy(str(label)))[0].replace(",", "")) for label in classes]
    # Classes are often numbered from 0 or 1, with no gaps.
    return None not in numbers and not any(set(numbers) == set(range(k, k + len(numbers))) for k in (0, 1))


# From the strictest to the loosest way in which a label can be a class.
_SPELLINGS: tuple[Callable[[str], str], ...] = (
    str,
    lambda text: _without_stop(tidy(text)),
    lambda text: to_key(tidy(text)) or tidy(text),
    lambda text: to_key(tidy(text).replace(",", ".")) or tidy(text),
)


def _matching_classes(texts: list[str], classes: Any) -> tuple[list[list[int]], list[str]]:
    """For each text, the classes that match it in the strictest way that any does; and the classes' names."""
    codes, spelled = distinct(as_text(as_series(classes)))
    names = [spelled[code] for code in codes]
    found: list[list[int]] = [[] for _ in texts]
    for spell in _SPELLINGS:
        by_spelling: dict[str, list[int]] = {}
        for i, name in enumerate(names):
            by_spelling.setdefault(spell(name), []).append(i)
        found = [matches or by_spelling.get(spell(text), []) for text, matches in zip(texts, found, strict=True)]
    return found, names


def share_of_labels(cells: Any, classes: Any) -> float:
    """The share of the filled cells that spell a class, or without classes a number. It is 1 if none is filled."""
    codes, texts = distinct(as_text(as_series(cells)))
    numbers = (to_number(split_unit(tidy(text))[0]) is not None for text in texts)
    known = np.array(list(map(bool, _matching_classes(texts, classes)[0] if len(classes) else numbers)))[codes]
    filled = known | np.array([tidy(text) not in BLANK for text in texts])[codes]
    return float(known[filled].mean()) if filled.any() else 1.0


def label_indices(labels: Any, classes: Any) -> np.ndarray:
    """Each label's position in `classes`. A label spelled exactly like a class wins over a looser match."""
    codes, texts = distinct(as_text(as_series(labels)))
    found, names = _matching_classes(texts, classes)
    for code, matches in enumerate(found):
        if len(matches) != 1:
            raise InputError(
                f"The label {show(texts[code])} in row {np.argmax(codes == code) + 1} is "
                f"{'ambiguous among' if matches else 'unknown. It is not one of'} the classes "
                f"{listing(names)}. Correct it, or fit again on data that holds it."
            )
    return np.array([matches[0] for matches in found], np.int64)[codes]


def answer_indices(answers: Any, classes: Any) -> np.ndarray:
    """As `label_indices`, but an answer that is no class gets the index after the last."""
    codes, texts = distinct(as_text(as_series(answers)))
    found = _matching_classes(texts, classes)[0]
    return np.array([matches[0] if len(matches) == 1 else len(classes) for matches in found], np.int64)[codes]


def plainly_positive(classes: np.ndarray) -> int | None:
    """Of two classes such as 0 and 1, or no and yes, the index of the latter."""
    words = ("0", "-1", "no", "negative"), ("1", "yes", "positive")
    negative, positive = (min(answer_indices(each, classes).tolist()) for each in words)
    return positive if negative + positive == 1 else None


def has_label(cells: Any, *, words: bool = False, classes: Any = ()) -> np.ndarray:
    """Which cells are not blank. With `words`, such as NA, those count as blank too, unless they are `classes`."""
    cells = as_series(cells)
    if cells.dtype.kind in "biuf":
        return cells.notna().to_numpy()
    codes, texts = distinct(as_text(cells))
    blank = (MISSING if words else {""}) - {tidy(str(label)) for label in classes}
    return np.array([tidy(text) not in blank for text in texts], bool)[codes] & cells.notna().to_numpy()


def only_labelled(labelled: np.ndarray, *parts: Any) -> list[Any]:
    """Each of the `parts` has a value for each row, or is a column's name or None."""
    if labelled.all():
        return list(parts)
    if not labelled.any():
        raise InputError("No row has a label. Give some labelled rows.")
    return [
        part
        if part is None or isinstance(part, str) or len(part) != len(labelled)
        else (part if isinstance(part, pd.Series | pd.DataFrame | pd.Categorical) else as_series(part).to_numpy())[
            labelled
        ]
        for part in parts
    ]


def answer_digests(answers: Any) -> np.ndarray:
    """A 48-bit number for each open answer, which float64 holds exactly. An empty answer gets −1.

    Case, spacing, a final full stop and the zeros that pad a number make no difference.
    """
    codes, texts = distinct(as_text(as_series(answers)))
    digests = []
    for text in (_without_stop(tidy(text)) for text in texts):
        spelled = text
        if len(text) < _LONGEST_NUMBER and (number := _DECIMAL.fullmatch(text)):
            sign, whole, fraction = number.groups("")
            spelled = f"{sign}{whole}.{fraction.rstrip('0')}"
        digests.append(int.from_bytes(hashlib.sha256(spelled.encode()).digest()[:6]) if text else -1)
    return np.array(digests, np.int64)[codes]


def read_open_answers(cells: Any) -> np.ndarray:
    """The `answer_digests` of the right answers, of which none may be missing."""
    digests = answer_digests(cells)
    if len(missing := np.flatnonzero(digests < 0)):
        raise InputError(
            f"Row {missing[0] + 1:,} has no right answer ({len(missing):,} such row(s) in all). Fill those in, or "
            "remove the rows."
        )
    return digests


def are_open_answers(y: np.ndarray, *, declared: bool = False) -> bool:
    """Whether labels are too varied to be classes, and are no measurements with fractions either."""
    codes, texts = distinct(as_text(as_series(y)))
    if not _too_varied(np.array(texts, object), np.bincount(codes), fractional=False, declared=declared):
        return False
    numbers = np.array([to_number(split_unit(tidy(text))[0]) for text in texts], np.float64)
    return declared or bool(np.mean(np.modf(numbers)[0] ** 2 > 0) <= 0.5)


def _too_varied(classes: np.ndarray, counts: np.ndarray, *, fractional: bool, declared: bool) -> bool:
    count = len(classes)
    mostly_unique = count > counts.sum() / 2 and count > (2 if fractional else MAX_FRACTIONAL_CLASSES)
    if count > MAX_CLASSES or mostly_unique:
        return True
    return not declared and ((fractional and count > MAX_FRACTIONAL_CLASSES) or looks_continuous(classes, counts))


def read_numbers(cells: Any, column: Column) -> np.ndarray:
    """Each cell's number. Unlike a feature's, none may be missing."""
    cells = as_series(cells)
    numbers = read_values(read_cells(cells), column)[0]
    if len(unusable := np.flatnonzero(~(np.abs(numbers) < _LARGEST_NUMBER))):
        raise InputError(
            f"In {show(column.name)}, row {unusable[0] + 1:,} reads {show(cells.iloc[unusable[0]])}, which is missing, "
            f"NaN, infinite or no number ({len(unusable):,} such row(s) in all). Give each a finite number."
        )
    return numbers


def find_classes(y: np.ndarray, *, declared: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """The sorted classes, and each row's index among them. The user may have `declared` that they are classes."""
    try:
        indices, classes = pd.factorize(y)
        order = np.argsort(classes)
    except TypeError as error:
        raise InputError("Unknown label type: the labels mix text and numbers. Convert them to one type.") from error
    classes, indices, count = classes[order].astype(y.dtype), np.argsort(order)[indices], len(classes)
    fractional = y.dtype.kind == "f" and bool((classes != np.floor(classes)).any())
    if _too_varied(classes, np.bincount(indices), fractional=fractional, declared=declared):
        message = (
            f"Unknown label type: {count:,} different labels in {len(y):,} rows look like a continuous target or an id"
        )
        if count > MAX_CLASSES:
            message += f" (the limit is {MAX_CLASSES:,} classes)"
        message += (
            ". To predict numbers, give --regression, or use CertifiedRegressor. Otherwise choose a column of classes."
        )
        if count <= min(MAX_CLASSES, len(y) / 2):
            message += " If they are classes, give --exact-labels, or pass y as a pandas Categorical."
        raise InputError(message)
    return classes, indices.astype(np.int64)
