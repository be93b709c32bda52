"""What a verification found."""

import math
from dataclasses import asdict, dataclass, replace
from typing import Any

Value = float | str | None

_MOST_FAILURES = 4  # in the short form
_LAST_DIGITS = 1e-14  # two ways to write one formula differ by this, and every bound has a wider margin


@dataclass(frozen=True)
class Check:
    """One value from the file, beside what the checker made of it. `note` says what a mismatch means."""

    name: str
    recorded: Value
    recomputed: Value
    ok: bool
    tolerance: float = 0.0
    note: str = ""

    def __str__(self) -> str:
        values = f"{self.name}: recorded {_show(self.recorded)}, recomputed {_show(self.recomputed)}."
        return values if self.ok else f"{values} {self.note}".rstrip()


def compare(name: str, recorded: Value, recomputed: Value, tolerance: float = 0.0, note: str = "") -> Check:
    """Numbers must agree within `tolerance`, and anything else exactly. A number that is not finite fails."""
    if isinstance(recomputed, float) and not math.isfinite(recomputed):
        return Check(name, recorded, str(recomputed), False, note=note)
    if isinstance(recorded, int | float) and isinstance(recomputed, int | float):
        return Check(name, recorded, recomputed, bool(abs(recorded - recomputed) <= tolerance), tolerance, note)
    return Check(name, recorded, recomputed, recorded == recomputed, note=note)


def no_less(name: str, recorded: Value, recomputed: Value, tolerance: float, note: str, paid: float = 0.0) -> Check:
    """For a figure that a bound grows with. The recorded one may be a little larger, which only loosens the bound.

    It may be smaller only by what the certificate has `paid` for by adding it, so no tolerance shrinks a bound.
    """
    check = compare(name, recorded, recomputed, max(tolerance, paid), note)
    if isinstance(recorded, int | float) and isinstance(recomputed, int | float):
        return replace(check, ok=check.ok and recorded + paid + _LAST_DIGITS * max(1, abs(recorded)) >= recomputed)
    return check


def _show(value: Value) -> str:
    return "none" if value is None else f"{value:.12g}" if isinstance(value, float) else str(value)


@dataclass(frozen=True)
class Verdict:
    """The checks that were made, and what no recomputation can check. It is true only if all of them passed.

    Attributes:
        caveats: What a reader must know first: the ways in which a false certificate could have passed.
        warnings: Signs that the rows are not independent.
        claim: The certificate's first sentence.
        unreproduced: If training again gave another model, what that one confirms in place of the file's claim.
    """

    checks: tuple[Check, ...]
    unchecked: tuple[str, ...]
    caveats: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    unreproduced: str | None = None
    claim: str = ""

    @property
    def ok(self) -> bool:
        return not self.failures and self.unreproduced is None

    @property
    def failures(self) -> list[str]:
        """One message for each value that differs."""
        return [str(check) for check in self.checks if not check.ok]

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        return "\n".join([*self._outcome(_MOST_FAILURES), "For every check, use --details or .details()."])

    def details(self) -> str:
        """The verdict, each value beside its recomputation, and all that could not be checked."""
        shown = [check for check in self.checks if check.recorded is not None]
        width = max(len(check.name) for check in shown)
        lines = [*self._outcome(len(self.checks)), "", f"  {'':{width}}  {'recorded':20}  recomputed"]
        lines += [f"  {c.name:{width}}  {_show(c.recorded)[:20]:20}  {_show(c.recomputed)[:20]}" for c in shown]
        return "\n".join([*lines, "", "It cannot check that:", *(f"  - {claim}" for claim in self.unchecked)])

    def _outcome(self, most_failures: int) -> list[str]:
        lines = [f"The claim: {self.claim}"] if self.claim else []
        if failures := self.failures:
            more = [f"And {len(failures) - most_failures:,} more."] * (len(failures) > most_failures)
            listed = [f"  - {each}" for each in (*failures[:most_failures], *more)]
            return ["FAILED: the certificate does not recompute.", *lines, *listed]
        verdict = (
            f"NOT REPRODUCED: {self.unreproduced}" if self.unreproduced else "Verified: the certificate recomputes."
        )
        always = (
            "It takes on trust that the data are independent and like new data, "
            "and that this is not the best of many fits."
        )
        return [verdict, *lines, always, *self.caveats, *self.warnings]

    def to_dict(self) -> dict[str, Any]:
        """The verdict as JSON values."""
        checks = [{key: value for key, value in asdict(check).items() if key != "note"} for check in self.checks]
        notes = {name: list(getattr(self, name)) for name in ("unchecked", "caveats", "warnings")}
        return {"ok": self.ok, "failures": self.failures, "unreproduced": self.unreproduced, "checks": checks, **notes}
