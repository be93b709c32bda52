"""What all the labelled rows since deployment say about a certificate's claims."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from pbgnet.claims.claim import Claim
from pbgnet.claims.metrics import Label
from pbgnet.claims.reported import MetricBound, find
from pbgnet.claims.sentences import stated, subject
from pbgnet.claims.wording import amount, counted, percent

_MOST_ALARMS = 6


def _as_reported(claim: Claim) -> MetricBound | None:
    """The metric that it serves, such as F1, unless it has a usual name of its own."""
    if claim.reported_as is None or claim.metric.complement:
        return None
    reported = find(claim.reported_as)[0]
    return MetricBound.of(reported._replace(words=reported.words.removeprefix("macro-")), [claim])


def _subject(claim: Claim) -> str:
    return metric.subject if (metric := _as_reported(claim)) else subject(claim)


@dataclass(frozen=True, eq=False)
class Watch:
    """One `claim`, with its share `delta` of the chance of a false alarm.

    Attributes:
        alarm: The position of the row at which its evidence first reached 1/`delta`, or None.
        positions: Some of the rows. `rates` has the mean loss of the latest `window` up to each, and `log_evidence`
            the logarithm of the evidence against the claim.
    """

    claim: Claim
    delta: float
    alarm: int | None
    window: int
    positions: np.ndarray = field(repr=False)
    rates: np.ndarray = field(repr=False)
    log_evidence: np.ndarray = field(repr=False)

    def shown(self, loss: Any) -> Any:
        """A mean loss as the figure that the claim is stated in."""
        if self.claim.grading is not None:
            return self.claim.grading.grade(loss)
        if _as_reported(self.claim):
            return np.vectorize(self.claim.reported, otypes=[float])(loss)
        return 1 - loss if self.claim.metric.complement else loss

    @property
    def subject(self) -> str:
        return _subject(self.claim)

    @property
    def stated(self) -> str:
        return metric.stated if (metric := _as_reported(self.claim)) else stated(self.claim)

    def _around(self, place: int) -> str:
        if len(self.rates) == 0:
            return "nothing"
        scale: Any = self.claim.grading or _as_reported(self.claim)
        return amount(float(self.shown(self.rates[place])), scale.as_percent if scale else self.claim.metric.binary)

    @property
    def lately(self) -> str:
        return self._around(-1)

    def __str__(self) -> str:
        found = f"has lately been {self.lately}"
        if self.alarm is not None:
            found = f"was {self._around(int(np.searchsorted(self.positions, self.alarm)))} just before the alarm"
        return f"the {self.subject} was certified as {self.stated}, and {found}"

    def to_dict(self) -> dict[str, Any]:
        latest = {"latest_rate": self.rates, "log_evidence": self.log_evidence}
        figures = {name: float(each[-1]) if len(each) else None for name, each in latest.items()}
        return {"claim": self.claim.to_dict(), "delta": self.delta, "alarm": self.alarm, **figures}


class Share(NamedTuple):
    """A class's share as the certificate `assumed` it, among all the new rows, and in their `latest` quarter."""

    label: Label
    assumed: float
    overall: float
    latest: float
    changed: bool


@dataclass(frozen=True, eq=False)
class Monitoring:
    """The result of `pbgnet.monitor`. The chance that it ever raises a false alarm is at most `delta`.

    Attributes:
        watches: One for each claim, the certificate's main claim first.
        class_mix: Each class's share, then and now.
        batches: The name and the number of rows of each file, if the rows came from files.
        unwatched: The claims that no alarm covers, since they need a plain sample of single rows.
    """

    watches: tuple[Watch, ...]
    rows: int
    delta: float
    class_mix: tuple[Share, ...] = ()
    warnings: tuple[str, ...] = ()
    model_name: str = ""
    batches: tuple[tuple[str, int], ...] = ()
    unwatched: tuple[Claim, ...] = ()

    @property
    def raised(self) -> list[Watch]:
        """Those with an alarm, the earliest first."""
        return sorted((each for each in self.watches if each.alarm is not None), key=lambda each: each.alarm or 0)

    @property
    def alarm(self) -> int | None:
        """The position, from 0, of the row that raised the first alarm."""
        return self.raised[0].alarm if self.raised else None

    @property
    def mix_changed(self) -> bool:
        return any(each.changed for each in self.class_mix)

    def place(self, position: int) -> str:
        """Such as "row 12 of week-30.csv"."""
        for name, size in self.batches:
            if position < size:
                return f"row {position + 1:,} of {name}"
            position -= size
        return f"row {position + 1:,}"

    @property
    def verdict(self) -> list[str]:
        if not self.raised:
            claims = counted(len(self.watches), "claim")
            return [f"No alarm in {counted(self.rows, 'row')}, for any of {claims}: {self.watches[0]}."]
        return [f"ALARM at {self.place(each.alarm or 0)}: {each}." for each in self.raised]

    @property
    def about_the_mix(self) -> str:
        if not self.mix_changed:
            return "The class mix has not changed beyond chance." if self.class_mix else ""
        most = max(
            (each for each in self.class_mix if each.changed), key=lambda each: each.latest / (each.assumed or 1e-9)
        )
        return (
            f"The class mix has changed: {most.label!r} was {most.assumed:.1%} of the rows, and is {most.overall:.1%} "
            f"of the new ones and {most.latest:.1%} of their latest quarter. That alone moves the error and "
            "precision, and not recall."
        )

    @property
    def not_watched(self) -> str:
        names = "; ".join(dict.fromkeys(f"the {_subject(claim)}" for claim in self.unwatched[:_MOST_ALARMS]))
        return names and f"No alarm covers these with groups, times or weights, so use `pbgnet check`: {names}."

    def __str__(self) -> str:
        promise = (
            f"However often you look, the chance of ever getting a false alarm is at most {percent(self.delta)}. That "
            "assumes independent rows, in the order in which they arrived."
        )
        shown = self.verdict[:_MOST_ALARMS]
        if len(self.verdict) > len(shown):
            shown.append(f"There are {len(self.verdict) - len(shown):,} more alarms.")
        return "\n".join(filter(None, [*shown, self.not_watched, self.about_the_mix, promise]))

    def to_dict(self) -> dict[str, Any]:
        return {
            "alarm": self.alarm,
            "alarm_at": None if self.alarm is None else self.place(self.alarm),
            "rows": self.rows,
            "delta": self.delta,
            "mix_changed": self.mix_changed,
            "class_mix": [each._asdict() for each in self.class_mix],
            "claims": [each.to_dict() for each in self.watches],
            "unwatched": [each.to_dict() for each in self.unwatched],
            "warnings": list(self.warnings),
        }
