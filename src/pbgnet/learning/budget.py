"""What is fixed before any candidate trains: the rows, the goals, and the shares of δ."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from pbgnet.bounds import Certificate, Claim, Measurement, certify
from pbgnet.learning.contenders import Contender
from pbgnet.learning.goals import Goals
from pbgnet.learning.plans import PriorPlan
from pbgnet.learning.posteriors import Posterior
from pbgnet.learning.settings import Settings
from pbgnet.nn.gaussian import VOTES
from pbgnet.sample.sample import Sample


@dataclass(frozen=True)
class Run:
    """The rows of one fit, and what fixes its randomness. `searched` is as in `Fit`."""

    sample: Sample
    fingerprint: str
    seed: int
    goals: Goals = field(default_factory=Goals)
    searched: int = 1


@dataclass(frozen=True)
class Budget:
    """What every candidate's claims are paid from.

    Attributes:
        priors: How many priors compete.
        networks: How many ways to a deployed network do. The learned priors count as one, since they hand over one.
    """

    delta: float
    priors: int
    networks: int
    sampling_delta: float | None
    passes: int | None

    @classmethod
    def of(cls, s: Settings, contenders: Sequence[Contender], searched: int) -> "Budget":
        learned = sum(contender.plan.source == "learned" for contender in contenders)
        networks = len(contenders) - learned + min(learned, 1)
        return cls(s.delta, searched * len(contenders), searched * networks, s.sampling_delta, s.passes)

    def certify(
        self,
        measured: Measurement,
        posterior: Posterior,
        plan: PriorPlan,
        rule: str | None = None,
        claims: Iterable[Claim] = (),
    ) -> Certificate:
        return certify(
            measured,
            self.delta,
            priors=self.priors,
            scale_index=posterior.scale_index,
            sampling_delta=self.sampling_delta,
            rule=rule,
            catoni=plan.informed,
            votes=VOTES,
            claims=claims,
        )
