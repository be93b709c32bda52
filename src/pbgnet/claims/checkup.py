"""What new labelled rows say about a model."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from pbgnet.claims.certificate import Certificate
from pbgnet.claims.claim import Claim
from pbgnet.claims.curves import Curves
from pbgnet.claims.metrics import Label
from pbgnet.claims.sentences import stated
from pbgnet.claims.wording import confidence, limit, percent


class Trial(NamedTuple):
    """One of the model's own claims, and the least that its risk can be by the new rows."""

    claim: Claim
    at_least: float

    @property
    def contradicted(self) -> bool:
        return self.at_least > self.claim.bound

    def __str__(self) -> str:
        if (grading := self.claim.grading) is not None:
            found = limit(
                grading.grade(self.at_least), higher_is_better=grading.lower_is_better, as_percent=grading.as_percent
            )
            return f"the {self.claim.subject} was certified as {stated(self.claim)}, and is {found}"
        least = int(self.at_least * 10_000) / 10_000  # rounded down
        return f"the {self.claim.subject} was certified at {percent(self.claim.bound)}, and is at least {least:.2%}"


@dataclass(frozen=True)
class Checkup:
    """The result of `pbgnet.check`.

    Attributes:
        certificate: New claims, from these rows alone. It has no Gibbs bound.
        trials: Each of the model's own claims about `predict`, with its lower bound. Those hold jointly.
        confusion: (true, predicted, rows), with classes as indices into `labels`.
        warnings: Those that reading and predicting the rows gave.
        model_name: What its page calls the model. `data_name` is the rows' file, if they came from one.
        curves: Estimates from the model's scores, which may be meant as `probabilities`.
    """

    certificate: Certificate
    trials: tuple[Trial, ...]
    labels: tuple[Label, ...]
    confusion: tuple[tuple[int, int, int], ...]
    rows: int
    fingerprint: str | None
    warnings: tuple[str, ...] = ()
    model_name: str = ""
    data_name: str = ""
    curves: Curves | None = None
    probabilities: bool = False

    @property
    def contradicted(self) -> tuple[Claim, ...]:
        """The model's own claims that these rows contradict."""
        return tuple(trial.claim for trial in self.trials if trial.contradicted)

    def __str__(self) -> str:
        return self._with(str(self.certificate))

    def details(self) -> str:
        """The same, with the certificate's theorems."""
        return self._with(self.certificate.details())

    def _with(self, certificate: str) -> str:
        lines = [f"CONTRADICTED: {trial}." for trial in self.trials if trial.contradicted]
        if lines:
            lines.append(f"That holds with {confidence(self.certificate.delta)} confidence. The data may have changed.")
        elif self.trials:
            lines.append(f"These {self.rows:,} rows contradict none of the model's {len(self.trials):,} claims.")
        return "\n".join([*lines, "From these rows alone:", certificate])

    def to_dict(self) -> dict[str, Any]:
        """The new certificate's fields, with `contradicted`, `rows`, `fingerprint` and `warnings`."""
        contradicted = [t.claim.to_dict() | {"at_least": t.at_least} for t in self.trials if t.contradicted]
        own = {"contradicted": contradicted, "rows": self.rows, "fingerprint": self.fingerprint}
        return self.certificate.to_dict() | own | {"warnings": list(self.warnings)}
