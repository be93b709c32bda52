"""Groups of rows that are one independent draw, such as a patient's visits, and columns that seem to name them."""

import re
from typing import Any

import numpy as np
import pandas as pd

from pbgnet.errors import InputError
from pbgnet.sample.cells import keys, read_cells, show, tidy
from pbgnet.sample.names import is_id_name, listing, locate

_PERSON = re.compile(
    r"patient|subject|participant|person|customer|client|user|member|account|household|speaker|student"
)
_PERSON_ID = re.compile(rf"(?:{_PERSON.pattern})[\W_]*(?:id|no|nr|number|code|key)?|mrn|pid|usubjid")
_PLACE = re.compile(
    r"store|shop|branch|site|region|city|post|zip|country|state|district|ward|hospital|clinic|product|item"
)
_LIKE_AN_ID = re.compile(r"[^\W\d_]{1,12}[ _#-]?\d+")  # P1, subj_007
# Fewer values are the codes of a category, whatever they are called.
_FEWEST_IDS = 10
# Rows resemble each other if their columns correlate this much on average,
_RESEMBLANCE = 0.3
# or if a person's labels do this much,
_LABEL_RESEMBLANCE = 0.6
# and by so many standard errors.
_STANDARD_ERRORS = 3.5
_JUDGED_COLUMNS = 30
_JUDGED_PAIRS = 5000


def key_codes(cells: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """A number from 0 for each distinct cell, in the order that they first occur, or −1 if missing; and their keys."""
    codes, spelled = keys(cells)
    return pd.factorize(np.array([key or None for key in spelled], object)[codes])


def read_groups(groups: Any, X: Any) -> tuple[np.ndarray, list[int]]:
    """Each row's group from 0, and the positions of the columns of X that hold the ids. `groups` may name a column."""
    if isinstance(groups, str):
        names = [str(name) for name in X.columns] if isinstance(X, pd.DataFrame) else []
        if (j := locate([groups], names)[0]) is None:
            raise InputError(f"There is no column {show(groups)} for the groups. The columns are {listing(names)}.")
        groups = X.iloc[:, j]
    if np.shape(groups) != (X.shape[0],):
        raise InputError(
            f"groups has shape {np.shape(groups)}, but X has {X.shape[0]:,} rows. Give one id for each row."
        )
    codes, ids = key_codes(groups if isinstance(groups, pd.Series) else pd.Series(list(groups)))
    if codes.min() < 0:
        raise InputError(
            f"Row {codes.argmin() + 1:,} has no group. Give every row an id, a new one if it stands alone."
        )
    if not isinstance(X, pd.DataFrame | np.ndarray) or X.ndim != 2:
        return codes, []

    def holds_ids(cells: pd.Series) -> bool:
        found, spelled = keys(cells)
        return bool(np.all(np.array(spelled, object)[found] == ids[codes[: len(cells)]]))

    head = pd.DataFrame(X[:20])
    likely = [j for j in range(X.shape[1]) if holds_ids(head.iloc[:, j])]
    return codes, [j for j in likely if holds_ids(X.iloc[:, j] if isinstance(X, pd.DataFrame) else pd.Series(X[:, j]))]


def is_place(name: str) -> bool:
    return bool(_PLACE.search(tidy(name))) and not _PERSON.search(tidy(name))


def repeating_ids(frame: pd.DataFrame, labels: np.ndarray) -> list[int]:
    """The positions of the columns that look like ids, repeat, and whose rows resemble each other."""
    found = []
    for j, (name, dtype) in enumerate(zip(map(str, frame.columns.tolist()), frame.dtypes.tolist(), strict=True)):
        person = bool(_PERSON_ID.fullmatch(tidy(name)))
        if is_place(name) or (dtype.kind in "biufM" and not person and not is_id_name(name)):
            continue
        codes, ids = key_codes(frame.iloc[:, j])
        named = person or is_id_name(name)
        if len(ids) >= _FEWEST_IDS and (named or all(_LIKE_AN_ID.fullmatch(key) for key in ids[:100])):
            order = np.argsort(codes, kind="stable")
            same = (codes[order[1:]] == codes[order[:-1]]) & (codes[order[1:]] >= 0)
            first, second = order[:-1][same][:_JUDGED_PAIRS], order[1:][same][:_JUDGED_PAIRS]
            others = [frame.iloc[:, k] for k in range(min(frame.shape[1], _JUDGED_COLUMNS)) if k != j]
            by_labels = person and _resemble(
                [pd.Series(labels).astype(str) + " class"], first, second, _LABEL_RESEMBLANCE
            )
            if by_labels or _resemble(others, first, second, _RESEMBLANCE):
                found.append(j)
    return found


def recoded_ids(frame: pd.DataFrame, groups: np.ndarray) -> list[int]:
    """The positions of the columns that are named as ids are, and part the rows as the groups do."""
    named = (
        j for j, name in enumerate(map(str, frame.columns)) if is_id_name(name) or _PERSON_ID.fullmatch(tidy(name))
    )
    return [j for j in named if len(groups) and np.array_equal(key_codes(frame.iloc[:, j])[0], groups)]


def _resemble(columns: list[pd.Series], first: np.ndarray, second: np.ndarray, least: float) -> bool:
    """Whether the rows of these pairs are more alike than any two rows are."""
    scores = [score for cells in columns if len(first) and (score := _agreement(cells, first, second)) is not None]
    return bool(scores and np.mean(scores) > max(least, _STANDARD_ERRORS / np.sqrt(len(first) * len(scores))))


def _agreement(cells: pd.Series, first: np.ndarray, second: np.ndarray) -> float | None:
    """1 if each pair agrees, and 0 if pairs differ as much as any two rows do. None for a constant column."""
    numbers = read_cells(cells).numbers
    if np.isnan(numbers).mean() < 0.5:
        ranks = pd.Series(numbers).rank(pct=True).fillna(0.5).to_numpy()
        within, overall = np.mean(np.square(ranks[first] - ranks[second])), 2 * ranks.var()
    else:
        codes = key_codes(cells)[0] + 1
        within, overall = np.mean(codes[first] != codes[second]), 1 - np.square(np.bincount(codes) / len(codes)).sum()
    return float(1 - within / overall) if overall > 1e-9 else None
