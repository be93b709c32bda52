"""What each column of a table is, decided from the prior rows alone."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import islice

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from pbgnet import notices
from pbgnet.errors import InputError
from pbgnet.limits import FEWEST_TO_KEEP
from pbgnet.tables.cells import BLANK, IDENTIFIER, as_text, keys, read_cells, show, split_unit, to_duration, to_number
from pbgnet.tables.columns import KINDS, MAX_CATEGORIES, Column, date_clues, read_date, read_values
from pbgnet.tables.names import is_id_name, is_personal_name, listing, locate, may_name_ids, names_a_category

_HARDLY_REPEATS = "the values hardly repeat, as in ids or names"
_LIKE_IDS = "the values look like ids or personal details, and a model file that used them would hold them"
DECLARABLE = (*KINDS, "date-dmy", "date-mdy")

# A word is a run of letters that stands alone, which an id's are not. Chinese, Japanese and Thai write no spaces.
_WORD = re.compile(r"[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]{2}|(?<!\S)[^\w\s]*[^\W\d_][^\s\d_]*")
# With fewer words, values that hardly repeat are names.
_WORDS_OF_A_PHRASE = 3
# With this many, values are sentences even if they repeat,
_WORDS_OF_A_SENTENCE = 6
# unless they are as few as the answers to a survey's question.
_MOST_FIXED_SENTENCES = 10

# A column whose name may mean ids is a feature if it has at most so many values, as one of a few stores is,
_FEW_VALUES = 10
# and one whose name says nothing is judged by its counts only if it has more than this.
_MANY_VALUES = 50
# Its values are then rare if most rows share theirs with at most so many.
_RARE_COUNT = 4
_SERIAL = re.compile(r"(?:[psuc]|subj\w*|pat\w*|user|cust\w*|client|acc\w*|emp\w*|id)[ _#-]?\d{3,}|[a-z]+[ _#-]?\d{5,}")
_EPOCH_TIME = re.compile(r"1\d{9}(?:\d{3}){0,3}|20\d{8}(?:\d\d){0,2}")
_NAME = re.compile(r"[^\W\d]+(?:[.,' -]+[^\W\d]+){0,4}\.?")
# Among people's names in many countries, at least this share have a title or one of these common names,
_SHARE_OF_COMMON_NAMES = 0.25
# and so many different ones occur. One alone may be the colour brown.
_FEWEST_COMMON_NAMES = 3
_COMMON_NAMES = re.compile(
    r"\b(?:mr|mrs|ms|miss|dr|james|john|robert|michael|william|david|richard|joseph|thomas|charles|daniel|matthew|mark"
    r"|paul|peter|andrew|george|kevin|brian|chris|tom|bob|jack|mary|patricia|jennifer|linda|elizabeth|barbara|susan"
    r"|jessica|sarah?|karen|lisa|emily|emma|anna?|alice|jane|laura|maria|carol|olivia|sophie|julia|jose|juan|carlos|luis"
    r"|jean|marie|hans|ivan|olga|mohamm[ae]d|ahmed|ali|omar|fatima|priya|raj|amit|wei|smith|johnson|williams|brown|jones"
    r"|miller|davis|wilson|taylor|anderson|moore|martin|lee|garcia|rodriguez|martinez|lopez|silva|santos|rossi|müller"
    r"|schmidt|wang|li|zhang|chen|liu|kim|nguyen|singh|kumar|patel|sharma|khan|sato|tanaka)\b"
)


def infer_columns(
    prior_rows: pd.DataFrame, declared: Mapping[str, str] | None = None, groups: np.ndarray | None = None
) -> list[Column]:
    """Describe each column from these rows' cells. Other rows may have shaped a dtype, so only a Categorical counts.

    `declared` maps names to "number", "category", "date", "date-dmy", "date-mdy", "text" or "ignored". A category is
    kept only if several rows, or `groups`, have it. A column of ids is left out, unless it is declared.
    """
    names = [str(name) for name in prior_rows.columns]
    kinds = declared_kinds(declared or {}, names)
    columns = [infer_column(name, prior_rows.iloc[:, j], kinds.get(j)) for j, name in enumerate(names)]
    if names == ["text"] and not kinds and columns[0].note == _HARDLY_REPEATS:  # a list of short strings
        columns = [Column(names[0], "text")]
    for j, column in enumerate(columns):
        series = prior_rows.iloc[:, j]
        if j not in kinds and _holds_ids(column, series):
            columns[j] = Column(column.name, "ignored", note=_LIKE_IDS)
        elif column.kind == "category":
            columns[j] = _common_only(column, series, groups, declared=j in kinds)
    by_note: dict[tuple[str, str], list[str]] = {}
    for j, column in enumerate(columns):
        if column.note and kinds.get(j) != "ignored":
            by_note.setdefault((column.kind, column.note), []).append(column.name)
    for (kind, note), group in by_note.items():
        subject = f"{'columns' if len(group) > 1 else 'column'} {listing(group)}"
        message = f"In {subject}, {note}."
        if kind == "ignored":
            message = f"Left out {subject}: {note}. To use a column, declare its kind (--type NAME=KIND)."
        notices.warn(message)
    return columns


def declared_kinds(declared: Mapping[str, str], names: list[str]) -> dict[int, str]:
    kinds = {}
    for (name, kind), j in zip(declared.items(), locate([str(n) for n in declared], names), strict=True):
        if j is None:
            raise InputError(
                f"There is no column {show(name)} to declare or drop, or it is named twice. "
                f"The feature columns are {listing(names)}."
            )
        kinds[j] = str(kind).strip().lower()
        if kinds[j] not in DECLARABLE:
            raise InputError(f"{show(kind)} is no kind for column {show(name)}. Use {listing(DECLARABLE)}.")
    return kinds


def infer_column(name: str, series: pd.Series, declared: str | None) -> Column:
    if declared == "ignored":
        return Column(name, "ignored", note="dropped on request")
    if declared == "text":
        return Column(name, "text")
    if declared == "category" or (declared is None and _holds_codes(name, series)):
        return _category(name, _count_keys(series))
    cells = read_cells(series)
    texts: Counter[str] = Counter()
    for text, count in zip(cells.texts, np.bincount(cells.codes).tolist(), strict=True):
        if text not in BLANK:
            texts[text] += count
    if declared and declared.startswith("date"):
        return _date(name, texts, declared)
    durations = sum(count for text, count in texts.items() if to_duration(text) is not None) > texts.total() / 2
    number = Column(name, "number", unit="" if durations else _unit(texts), durations=durations, lakhs=True)
    if declared == "number" or len(series) == 0:
        return number

    numbers = read_values(cells, number)[0]
    # An id such as 201935E10001 only looks like a number, and one too large to hold.
    overflows = int(np.isinf(numbers).sum()) if _has_exponents(series) else 0
    numbers = numbers[np.isfinite(numbers) if overflows else ~np.isnan(numbers)]
    others = {text: count for text, count in texts.items() if number.read(text) is None}
    filled = len(numbers) + sum(others.values()) + overflows
    # A few words among a few numbers, as in 1, 2, 3, "more", are categories and not typing errors.
    if filled and (len(numbers) >= 0.9 * filled or (len(numbers) > filled / 2 and len(set(numbers)) > 10)):
        whole = not durations and bool(np.all(numbers == np.floor(numbers)))
        if whole and _is_counter(numbers):
            return Column(name, "ignored", note="the values look like row numbers or ids")
        if not (whole and is_id_name(name)):
            return number
    some = list(others.items())[:: math.ceil(len(others) / 1000) or 1]
    dates = sum(n for text, n in some if any(read_date(text, order) is not None for order in ("dmy", "mdy")))
    if some and dates / sum(n for _, n in some) * sum(others.values()) > filled / 2:
        return _date(name, texts, None)

    counts = _count_keys(series)
    total, singles = counts.total(), sum(count == 1 for count in counts.values())
    if total == 0:
        return Column(name, "ignored", note="the prior rows hold no values")
    if _is_text(counts) and not is_id_name(name):
        return Column(name, "text")
    if (is_id_name(name) and singles > total / 2) or (total >= 10 and singles > 0.8 * total):
        return Column(name, "ignored", note=_HARDLY_REPEATS)
    return _category(name, counts)


def _has_exponents(series: pd.Series) -> bool:
    return series.dtype.kind != "f" and bool(pc.any(pc.match_substring_regex(as_text(series), r"\d[eE]\d{3}")).as_py())


def _holds_codes(name: str, series: pd.Series) -> bool:
    """Whether numbers that repeat are labels: in a Categorical, zero-padded, too long to hold, or 3.1 and 3.10."""
    if (
        len(series) == 0
        or series.dtype.kind in "bfM"
        or (series.dtype.kind in "iu" and not (series.abs() > 2**53).any())
    ):
        return False
    text = pc.utf8_trim_whitespace(as_text(series))
    digits = text.filter(pc.match_substring_regex(text, r"^-?\d+$"))
    marked = (
        isinstance(series.dtype, pd.CategoricalDtype)
        or pc.any(pc.match_substring_regex(digits, r"^0\d|\d{17}")).as_py()
    )
    if not marked or len(digits) < 0.9 * pc.sum(pc.not_equal(text, "")).as_py():
        few = text.unique().to_pylist() if pc.count_distinct(text).as_py() <= MAX_CATEGORIES else []
        versions = [each for each in few if re.fullmatch(r"\d+\.\d*[1-9]0", each) and each[:-1] in few]
        if not versions:
            return False
    counts = _count_keys(series)
    singles = sum(count == 1 for count in counts.values())
    # Beyond that many categories, the rest would be lost, where numbers keep at least their order.
    kept = sum(count for _, count in counts.most_common(MAX_CATEGORIES))
    return singles <= counts.total() * (0.5 if is_id_name(name) else 0.8) and kept >= counts.total() / 2


def _is_text(counts: Counter[str]) -> bool:
    words = np.median([len(_WORD.findall(key[:500])) for key in islice(counts, 1000)])
    singles = sum(count == 1 for count in counts.values())
    varied = len(counts) > MAX_CATEGORIES or singles > counts.total() * (0.5 if words >= _WORDS_OF_A_SENTENCE else 0.8)
    return bool(
        (varied and words >= _WORDS_OF_A_PHRASE)
        or (words >= _WORDS_OF_A_SENTENCE and len(counts) > _MOST_FIXED_SENTENCES)
    )


def _is_counter(numbers: np.ndarray) -> bool:
    """Whether whole numbers avoid each other too well to be independent measurements.

    Among n independent draws from s values, all differ with probability at most exp(−n(n−1)/2s).
    """
    n, span = len(numbers), float(numbers.max()) - float(numbers.min()) + 1
    return n * (n - 1) / (2 * span) > math.log(1e5) and len(pd.unique(numbers)) == n


def _unit(texts: Counter[str]) -> str:
    """The one unit that nearly all numbers with a unit share, or ""."""
    units: Counter[str] = Counter()
    amounts: dict[str, set[str]] = {}
    for text, count in texts.items():
        bare, unit = split_unit(text)
        if unit and to_number(bare) is not None:
            units[unit] += count
            amounts.setdefault(unit, set()).add(bare)
    best = min(units, key=lambda unit: (-units[unit], unit), default="")
    return best if best and units[best] >= max(FEWEST_TO_KEEP, 0.9 * units.total()) and len(amounts[best]) > 1 else ""


def _date(name: str, texts: Counter[str], declared: str | None) -> Column:
    column = Column(name, "date", any_date=True)
    if declared in ("date-dmy", "date-mdy"):
        return replace(column, date_order="dmy" if declared == "date-dmy" else "mdy")
    day_first, month_first, unclear = date_clues(texts, texts.values())
    if bool(day_first) != bool(month_first):
        return replace(column, date_order="dmy" if day_first else "mdy")
    if not unclear:
        return column
    note = "its dates may have the day first (kind date-dmy) or the month first (kind date-mdy)"
    if declared:
        raise InputError(f"In column {show(name)}, {note}. Declare one of those (--type NAME=KIND).")
    return Column(name, "ignored", note=note)


def _holds_ids(column: Column, series: pd.Series) -> bool:
    """Whether the cells that `infer_column` read so point to single people or things, by their name or their values."""
    if column.kind == "number":
        return not (column.unit or column.durations) and _numbers_are_ids(column.name, read_cells(series).numbers)
    if column.kind not in ("category", "text"):
        return False
    counts = _count_keys(series)
    if is_personal(column.name, counts):
        return True
    if column.kind == "text" or len(counts) <= _FEW_VALUES or names_a_category(column.name):
        return False
    rare = sum(count for count in counts.values() if count <= _RARE_COUNT)
    mostly_rare = len(counts) > _MANY_VALUES and rare > counts.total() / 2
    serial = sum(bool(_SERIAL.fullmatch(key)) for key in counts) > len(counts) / 2
    return mostly_rare or serial or may_name_ids(column.name)


def is_personal(name: str, distinct_keys: Iterable[str]) -> bool:
    """Whether a column holds people's names, e-mail addresses, account numbers or the like."""
    some = list(islice(distinct_keys, 1000))
    if len(some) > 2 and is_personal_name(name):  # two values are a yes and a no
        return True
    # A sentence may quote an address, and is still no id.
    if sum(2 * len(IDENTIFIER.sub("", key)) < len(key) for key in some) > len(some) / 2:
        return True
    found = [match[0] for key in some if _NAME.fullmatch(key) and (match := _COMMON_NAMES.search(key))]
    many_names = len(set(found)) >= _FEWEST_COMMON_NAMES and len(found) >= _SHARE_OF_COMMON_NAMES * len(some)
    return many_names and not names_a_category(name)


def _numbers_are_ids(name: str, numbers: np.ndarray) -> bool:
    """Whole numbers are ids by their name, or if they repeat and all have one length of nine digits or more."""
    numbers = numbers[np.isfinite(numbers)]
    if len(numbers) == 0 or np.any(numbers % 1):
        return False
    distinct = np.unique(numbers)
    if len(distinct) > 2 and is_personal_name(name):
        return True
    # A few small numbers under a name such as "household" are counts.
    many = len(distinct) > (_FEW_VALUES if distinct[0] > 100 else _MANY_VALUES)
    if many and may_name_ids(name) and not names_a_category(name):
        return True
    first, last = (f"{number:.0f}" for number in distinct[[0, -1]])
    long_codes = distinct[0] > 0 and len(first) == len(last) >= 9 and not _EPOCH_TIME.fullmatch(first)
    return bool(long_codes and len(distinct) < 0.9 * len(numbers) and np.any(distinct % 100))


def _common_only(column: Column, series: pd.Series, groups: np.ndarray | None, *, declared: bool) -> Column:
    common = common_keys(series, groups)
    if not declared:
        common = {key for key in common if not IDENTIFIER.search(key)}
    return replace(column, categories=tuple(key for key in column.categories if key in common))


def common_keys(series: pd.Series, groups: np.ndarray | None) -> set[str]:
    """The keys that enough rows, or groups, have for a shared file to hold them."""
    codes, spelled = keys(series)
    merged, distinct = pd.factorize(np.array(spelled, object))
    codes = merged[codes] if groups is None else np.unique(np.column_stack([merged[codes], groups]), axis=0)[:, 0]
    return set(distinct[np.bincount(codes, minlength=len(distinct)) >= FEWEST_TO_KEEP])


def _count_keys(series: pd.Series) -> Counter[str]:
    codes, spelled = keys(series)
    counts: Counter[str] = Counter()
    for key, count in zip(spelled, np.bincount(codes).tolist(), strict=True):
        if key:
            counts[key] += count
    return counts


def _category(name: str, counts: Counter[str]) -> Column:
    kept = sorted(counts, key=lambda key: (-counts[key], key))[:MAX_CATEGORIES]
    note = f"the {MAX_CATEGORIES} commonest categories are kept and the rest count as unknown"
    return Column(name, "category", tuple(sorted(kept)), note if len(counts) > len(kept) else "")
