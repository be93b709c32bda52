"""How bounds are printed. Rounding is always against the user."""

import math
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal

_DIGITS = 6

ASSUMPTIONS = (
    "the rows are independent draws from one distribution, and new data comes from the same one",
    "the set of labels was known beforehand",
    "any backbone, transferred prior or earlier preprocessing never saw these rows",
    "what was built from the rows set aside (the prior, the preprocessing, a tested network) never saw the others",
    "this is one run (to keep the best of k runs, divide delta by k)",
)


def percent(risk: float) -> str:
    """A risk as a percentage, rounded up."""
    return f"{(Decimal(repr(float(risk))) * 100).quantize(Decimal('0.01'), ROUND_CEILING)}%"


def confidence(delta: float) -> str:
    """1 − δ as a percentage, rounded down."""
    value = (100 - 100 * Decimal(repr(float(delta)))).quantize(Decimal("1e-10"), ROUND_FLOOR)
    return f"{min(value, Decimal('99.9999999999')).normalize():f}%"


def nats(value: float) -> str:
    """A KL or a log ratio, rounded up."""
    return f"{math.ceil(value * 10) / 10:,}"


def figure(value: float) -> str:
    """A figure that a bound grows with, rounded up, to enough digits to recompute that bound."""
    return f"{float(Context(_DIGITS, ROUND_CEILING).create_decimal(repr(float(value)))):.{_DIGITS}g}"


def share(delta: float) -> str:
    """A share of δ. Its last digit moves no printed bound."""
    return f"{delta:.{_DIGITS}g}"


def weakness(baseline_risk: float) -> str:
    return (
        f"This certificate is weak: always guessing the commonest class errs on {percent(baseline_risk)} of these rows."
    )
