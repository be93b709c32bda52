"""How bounds are printed. Rounding is always against the user."""

import math
from decimal import ROUND_CEILING, ROUND_FLOOR, ROUND_HALF_EVEN, Context, Decimal

_DIGITS = 6
_CURRENCIES = tuple("$€£¥₹")

DAYS = "days"
"""The unit of durations."""

SPENT_AGAIN = "If you try k fits on these rows and keep the best, give each delta/k."


def subgroup_name(subgroup: tuple[str, str | None]) -> str:
    column, value = subgroup
    return f"{column} is " + ("any other value" if value is None else repr(value) if value else "missing")


def complement(share: float) -> float:
    """1 − 0.99 is 0.01, as it is on paper."""
    return float(1 - Decimal(repr(float(share))))


def limit(value: float, *, higher_is_better: bool, as_percent: bool) -> str:
    """A bound on a figure that people report, rounded to the bad side.

    >>> limit(0.81239, higher_is_better=True, as_percent=False)
    'at least 0.8123'
    """
    side, rounding = ("at least", ROUND_FLOOR) if higher_is_better else ("at most", ROUND_CEILING)
    return f"{side} {amount(value, as_percent, rounding)}"


def amount(value: float, as_percent: bool, rounding: str = ROUND_HALF_EVEN) -> str:
    if not as_percent:
        return number(value, rounding)
    return f"{(Decimal(repr(float(value))) * 100).quantize(Decimal('0.01'), rounding)}%"


def at_least(risk: float) -> str:
    """One minus a risk, as a percentage that is rounded down."""
    return f"{100 - Decimal(percent(risk)[:-1])}%"


def percent(risk: float) -> str:
    """A risk as a percentage, rounded up."""
    return amount(risk, True, ROUND_CEILING)


def confidence(delta: float) -> str:
    """1 − δ as a percentage, rounded down."""
    value = (100 - 100 * Decimal(repr(float(delta)))).quantize(Decimal("1e-10"), ROUND_FLOOR)
    return f"{min(value, Decimal('99.9999999999')).normalize():f}%"


def number(value: float, rounding: str = ROUND_HALF_EVEN) -> str:
    """To four digits."""
    return f"{float(Context(4, rounding).create_decimal(repr(float(value)))):,.10g}"


def with_unit(amount: str, unit: str) -> str:
    """A distance between two values of the target.

    >>> [with_unit("1", unit) for unit in ("", "days", "kg", "$", "%")]
    ['1', '1 day', '1 kg', '$1', '1 percentage point']
    """
    if unit.startswith(_CURRENCIES):
        return f"{unit[0]}{amount}{unit[1:]}"
    if unit == "%":
        unit = "percentage points"
    if amount == "1" and unit in (DAYS, "percentage points"):
        unit = unit.removesuffix("s")
    return f"{amount} {unit}".rstrip()


def nats(value: float) -> str:
    """A KL or a log ratio, rounded up."""
    return f"{math.ceil(value * 10) / 10:,}"


def figure(value: float) -> str:
    """A figure that a bound grows with, rounded up, to enough digits to recompute that bound."""
    return f"{float(Context(_DIGITS, ROUND_CEILING).create_decimal(repr(float(value)))):.{_DIGITS}g}"


def share(delta: float) -> str:
    """A share of δ. Its last digit moves no printed bound."""
    return f"{delta:.{_DIGITS}g}"


def these_rows(unit: str) -> str:
    return "the average group's rows" if unit == "group" else "these rows"


def weakness(baseline_risk: float, unit: str) -> str:
    guessing = f"always guessing the commonest class errs on {percent(baseline_risk)} of {these_rows(unit)}"
    return f"This certificate is weak: {guessing}."


def counted(count: int, noun: str) -> str:
    """Such as "1 row" or "1,200 rows"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"
