"""What one cell means, whether it arrives as text or as a native value.

Nothing here looks at one cell to read another, so no row can leak into the reading of the rest.
"""

import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Container
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

MISSING = frozenset(
    {"", "?", "na", "n/a", "nan", "nat", "<na>", "null", "\\n"}
    | {"#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"}
)
# These stand for a missing number or date, but may well be a real category or label.
BLANK = MISSING | {"none", "-", "--", "–", "—", ".", "missing", "unknown", "n.a."}

MAX_TEXT = 10_000
"""The characters of a text that are read."""

PLAIN_NUMBER = r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"
_PLAIN = re.compile(rf"{PLAIN_NUMBER}|[+-]?inf(?:inity)?")
_GROUPED = re.compile(r"[+-]?[1-9][0-9]{0,2}(?:(?:,[0-9]{3})+|(?:[ '’][0-9]{3})+)(?:\.[0-9]*)?")
_LAKHS = re.compile(r"[+-]?[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}(?:\.[0-9]*)?")
_UNIT = re.compile(r"([+(-]?)([$€£¥₹]?) ?([+(-]?[0-9.](?:[0-9.,' ]*[0-9])?[)-]?) ?([^\d\s.,()+-]\S{0,7})?")

MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
MONTH = rf"(?P<m>{'|'.join(MONTHS)})(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?\.?"
_YEAR = r"(?P<y>\d{4}|\d\d)"
_TIME = (
    r"(?:(?:t|,? )(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:\.\d+)?))? ?(?P<half>[ap]m)?"
    r" ?(?:z|utc|gmt)?(?:(?P<sign>[+-])(?P<zone_hour>\d\d):?(?P<zone_minute>\d\d)?)?)?"
)
_DATES = [
    re.compile(day + _TIME, re.ASCII)
    for day in (
        r"(?P<y>\d{4})(?P<mark>[-/.])(?P<m>\d\d?)(?P=mark)(?P<d>\d\d?)",
        rf"(?P<a>\d\d?)(?P<mark>[-/])(?P<b>\d\d?)(?P=mark){_YEAR}",
        r"(?P<d>\d\d?)\.(?P<m>\d\d?)\.(?P<y>\d{4})",
        rf"(?P<d>\d\d?)\.?[- ]{MONTH},?[- ]{_YEAR}",
        rf"{MONTH} (?P<d>\d\d?),? {_YEAR}",
    )
]
_DURATION = re.compile(
    r"(?:(?P<days>[+-]?\d{1,9}) ?days?,? ?)?"
    r"(?:(?P<sign>[+-]?)(?P<hour>\d{1,9}):(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d(?:[.,]\d+)?))? ?(?P<half>[ap]m)?)?",
    re.ASCII,
)
IDENTIFIER = re.compile(
    r"(?<![\w.+-])[\w.+-]+@[\w-]+(?:\.[\w-]+)+"  # an e-mail address
    r"|\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b|\b(?=[a-f]*\d)[0-9a-f]{16,}\b(?<!\d{16})"  # a UUID or a hash
    r"|\b\d{1,3}(?:\.\d{1,3}){3}\b"  # an IP address
    r"|\b[a-z]{2}\d\d(?: ?[a-z0-9]{4})(?: ?\d{4}){2,6}(?: ?\d{1,3})?\b"  # an IBAN
    # The number of a phone, a card or an account has nine digits or more, and is no date, range, decimal or ZIP code.
    r"|(?<![\d.-])(?!\d{4}-\d\d-\d\d\b|\d\d?-\d\d?-\d{4}\b|\d+0 ?- ?\d+[09]\b(?!-)|\d{5}-\d{4}\b(?!-))"
    r"\d(?:[ ()-]{0,2}\d){8,}"
    r"|\b\d{3}\.\d{3}\.\d{4}\b"
)
"""In tidy text, what points to one person whatever its column is called."""
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def tidy(text: str) -> str:
    """Text without its letter case, padding and typographic variants."""
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).replace("\u2212", "-").replace("\ufeff", "")
    return " ".join(text.replace("\0", "").casefold().split())


def to_number(text: str, unit: str = "", *, lakhs: bool = True) -> float | None:
    """The number that tidy text spells, with or without `unit`, or None. True and false are 1 and 0.

    With `lakhs`, digits may be grouped as in India: 6,24,000. Keys and fingerprints take that for text.
    """
    if unit:
        bare, found = split_unit(text)
        text = bare if found == unit else text
    if text in ("true", "false"):
        return float(text == "true")
    if text[:1] == "(" and text[-1:] == ")":
        text = "-" + text[1:-1]
    elif text[-1:] == "-":
        text = "-" + text[:-1]
    if _PLAIN.fullmatch(text):
        return float(text)
    grouped = _GROUPED.fullmatch(text) or (lakhs and _LAKHS.fullmatch(text))
    return float(re.sub("[, '’]", "", text)) if grouped else None


def split_unit(text: str) -> tuple[str, str]:
    """Part "$12", "12%" or "12 kg" into its number and its unit. Other text has the unit ""."""
    found = _UNIT.fullmatch(text) if len(text) < 50 else None
    return (found[1] + found[3], found[2] + (found[4] or "")) if found else (text, "")


def full_year(digits: str) -> int:
    """Two digits are read by POSIX's rule, which does not depend on today's date."""
    year = int(digits)
    if len(digits) != 2:
        return year
    return year + (2000 if year < 69 else 1900)


def to_days(text: str, order: str = "") -> float | None:
    """Days since 1970 in UTC of the date that tidy text spells, or None.

    `order`, "dmy" or "mdy", says how to read 01/02/2024. Without it, such a date gives None.
    """
    found = next(filter(None, (pattern.fullmatch(text) for pattern in _DATES)), None)
    if found is None:
        return None
    part = found.groupdict("0")
    if "a" in part:
        first, second = int(part["a"]), int(part["b"])
        if not order and first != second and max(first, second) <= 12:
            return None
        day, month = (first, second) if order == "dmy" or (not order and first > 12) else (second, first)
    else:
        day, month = int(part["d"]), int(part["m"]) if part["m"].isdigit() else MONTHS.index(part["m"]) + 1
    year, hour = full_year(part["y"]), int(part["hour"])
    if found["half"]:
        hour = hour % 12 + 12 * (part["half"] == "pm")
    try:
        moment = datetime(year, month, day, hour, int(part["minute"]), tzinfo=UTC)
    except ValueError:
        return None
    zone = (int(part["zone_hour"]) * 3600 + int(part["zone_minute"]) * 60) * (-1 if part["sign"] == "-" else 1)
    return ((moment - _EPOCH) // timedelta(seconds=1) - zone + float(part["second"])) / 86400


def to_duration(text: str) -> float | None:
    """The days that tidy text such as "2 days 03:00:00" spells, or None. A time of day counts from midnight."""
    found = _DURATION.fullmatch(text) if text else None
    if found is None:
        return None
    part = found.groupdict("0")
    hour = int(part["hour"]) % 12 + 12 * (part["half"] == "pm") if found["half"] else int(part["hour"])
    seconds = hour * 3600 + int(part["minute"]) * 60 + float(part["second"].replace(",", "."))
    return (int(part["days"]) * 86400 + (-seconds if part["sign"] == "-" else seconds)) / 86400


def to_key(text: str) -> str:
    """One spelling for all tidy texts that mean the same, such as "1", "1.0" and "true"; "" if missing."""
    if text in MISSING:
        return ""
    text = text.rstrip(". ") or text
    if text.isascii() and text.isdigit():
        return text.lstrip("0") or "0"  # exact, however long
    number = to_number(text, lakhs=False)
    if number is not None:
        # Rounded, so that a float32 and its printed form agree.
        number = number if number.is_integer() or math.isinf(number) else float(str(np.float32(number)))
        return str(int(number)) if number.is_integer() else repr(number)
    days = to_days(text) if len(text) >= 6 else None
    if days is not None:
        return str(np.datetime64(round(days * 86_400_000), "ms")).removesuffix("T00:00:00.000")
    return text


def as_text(cells: pd.Series) -> pa.Array:
    """The cells as Arrow text, with "" for native missing values."""
    try:
        text = pa.array(cells, from_pandas=True)
        if pa.types.is_string_view(text.type):
            text = text.cast(pa.large_string())
        elif pa.types.is_timestamp(text.type):
            text = text.cast(pa.timestamp(text.type.unit))  # UTC, with no need of a time zone database
        elif cells.dtype == object and not pa.types.is_string(text.type):
            raise TypeError("Arrow would coerce mixed objects to one type")
        elif pa.types.is_duration(text.type):
            raise TypeError("Arrow would drop the unit")
        text = text.cast(pa.large_string())
    except (pa.ArrowException, TypeError, ValueError, OverflowError):
        spelled = [
            b"" if gone else str(cell).encode(errors="replace") for cell, gone in zip(cells, cells.isna(), strict=True)
        ]
        text = pa.array(spelled, pa.large_string())
    if isinstance(text, pa.ChunkedArray):
        text = text.chunk(0) if text.num_chunks == 1 else text.combine_chunks()  # that would copy even one chunk
    return text.fill_null("") if text.null_count else text


def distinct(text: pa.Array) -> tuple[np.ndarray, list[str]]:
    """Each cell's index into the list of distinct cells, and that list."""
    encoded = text.dictionary_encode()
    return encoded.indices.to_numpy(), encoded.dictionary.to_pylist()


def first_rows(codes: np.ndarray) -> np.ndarray:
    """Where each code first occurs, if they are numbered in that order."""
    return np.flatnonzero(np.diff(np.maximum.accumulate(codes), prepend=-1))


def keys(cells: pd.Series, apart: Container[str] | None = None) -> tuple[np.ndarray, list[str]]:
    """Each cell's index into a list of keys (see `to_key`), and that list, which may repeat a key.

    A text that is to be kept `apart` is its own key. By default those are what `kept_apart` finds in these cells.
    """
    codes, texts = distinct(as_text(cells))
    tidied = [tidy(text) for text in texts]
    spelled = [to_key(text) for text in tidied]
    apart = kept_apart(texts, spelled) if apart is None else apart
    return codes, [text if text in apart else key for text, key in zip(tidied, spelled, strict=True)]


def kept_apart(texts: list[str], their_keys: list[str]) -> set[str]:
    """Of a column's distinct cells, the tidy texts whose key would hide what they are.

    They are codes that are one number, as 3.1 and 3.10 are, and NA where it stands among codes such as EU.
    """
    by_key = defaultdict(set)
    for text, key in zip(texts, their_keys, strict=True):
        if re.fullmatch(PLAIN_NUMBER, text := text.strip().lower()):
            by_key[key].add(re.sub(r"\.0*$", "", text))  # pandas writes whole numbers so beside a missing one
    apart = {text for spellings in by_key.values() if len(spellings) > 1 for text in spellings}
    others = {text.strip() for text, key in zip(texts, their_keys, strict=True) if key} - {"YES", "NO", "TRUE", "FALSE"}
    among_codes = sum(bool(re.fullmatch(r"[A-Z]{2,5}", text)) for text in others) > len(others) / 2
    return apart | ({"na"} if among_codes and "NA" in map(str.strip, texts) else set())


def read_texts(cells: pd.Series) -> list[str]:
    """Each cell as tidy text, which is "" if it is missing."""
    codes, texts = distinct(as_text(cells))
    tidied = [text if (text := tidy(each)[:MAX_TEXT]) not in MISSING else "" for each in texts]
    return [tidied[code] for code in codes.tolist()]


class Cells(NamedTuple):
    """A column with its plain numbers read in bulk. Cell `rows[i]` is none, and reads `texts[codes[i]]`."""

    numbers: np.ndarray
    rows: np.ndarray
    codes: np.ndarray
    texts: list[str]


def read_cells(cells: pd.Series) -> Cells:
    """Read the plain numbers of a column, and tidy each distinct one of its other cells."""
    none = np.empty(0, np.intp)
    if cells.dtype.kind in "biuf":
        return Cells(cells.to_numpy(np.float64, na_value=np.nan, copy=True), none, none, [])
    text = as_text(cells)
    try:
        text[:64].cast(pa.float64())  # a failing cast is slow, so try a few cells first
        return Cells(np.array(text.cast(pa.float64())), none, none, [])
    except pa.ArrowInvalid:
        text = pc.ascii_trim_whitespace(text)
    plain = pc.match_substring_regex(text, f"^{PLAIN_NUMBER}$").to_numpy(zero_copy_only=False)
    numbers = np.full(len(text), np.nan)
    numbers[plain] = text.filter(pa.array(plain)).cast(pa.float64()).to_numpy()
    codes, texts = distinct(text.filter(pa.array(~plain)))
    return Cells(numbers, np.flatnonzero(~plain), codes, [tidy(each) for each in texts])


def show(text: object, limit: int = 40) -> str:
    """A user's text, quoted and shortened for a message."""
    text = str(text)
    return repr(text if len(text) <= limit else text[: limit - 1] + "…")
