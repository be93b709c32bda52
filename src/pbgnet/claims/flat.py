"""A certificate as release 0.1 held it, in eighteen fields, and the claims that those fields make."""

from dataclasses import dataclass
from functools import partial

from pbgnet.claims.claim import Claim, Shares
from pbgnet.claims.evidence import ClopperPearson, OutputError, Seeger, Stated, Tandem, Terms, TwiceGibbs
from pbgnet.claims.ledger import HOLDOUT, OTHER_PRIORS, one_share
from pbgnet.claims.predictors import AVERAGE, GIBBS, NETWORK, PRIOR, Rule
from pbgnet.claims.risks import ERROR
from pbgnet.records import Count, Delta, Magnitude, PositiveCount, Probability, Record, require


@dataclass(frozen=True)
class FlatCertificate(Record):
    bound: Probability
    prediction_bound: Probability | None
    holdout_bound: Probability | None
    tandem_bound: Probability | None
    empirical_risk: Probability
    risk_ceiling: Probability
    kl: Magnitude
    n: PositiveCount
    delta: Delta
    ledger: Shares
    priors: PositiveCount
    scale_index: PositiveCount | None
    rule: Rule | None
    terms: Terms | None
    output_error: OutputError
    tandem_risk: Probability | None
    holdout_errors: Count | None
    baseline_risk: Probability

    def check(self) -> None:
        for bound, measured in ((self.holdout_bound, self.holdout_errors), (self.tandem_bound, self.tandem_risk)):
            require((bound is None) == (measured is None), "a bound lacks its measurement, or a measurement its bound")

    def to_claims(self) -> tuple[Claim, ...]:
        """It copies every number and recomputes no bound, so that a false one is still there for `verify` to find."""
        claim = partial(Claim, risk=ERROR.name, n=self.n, total_delta=self.delta, priors=self.priors)
        pac_bayes = partial(claim, shares=tuple(self.ledger), empirical=None)
        seeger = Seeger(self.kl, self.risk_ceiling, self.terms, self.output_error, self.scale_index, self.tandem_risk)
        claims = [pac_bayes(GIBBS, evidence=seeger, empirical=self.empirical_risk, bound=self.bound)]
        if self.rule is not None and self.rule != PRIOR and self.prediction_bound is not None:
            claims.append(
                pac_bayes(
                    self.rule, evidence=Stated() if self.rule == NETWORK else TwiceGibbs(), bound=self.prediction_bound
                )
            )
        # Where the posterior is not deployed, this field now repeats `prediction_bound`.
        repeats = self.rule in (NETWORK, PRIOR) and self.tandem_bound == self.prediction_bound
        if self.tandem_bound is not None and not repeats:
            claims.append(pac_bayes(AVERAGE, evidence=Tandem(), bound=self.tandem_bound))
        if self.holdout_errors is not None:
            evidence, empirical = ClopperPearson(self.holdout_errors), self.holdout_errors / self.n
            shares = one_share(HOLDOUT, self.delta, {OTHER_PRIORS: self.priors}).shares
            # A deployed prior's bound stood in two fields. They make one claim, unless they disagree.
            bounds = dict.fromkeys([self.prediction_bound if self.rule == PRIOR else None, self.holdout_bound])
            holdout = partial(claim, PRIOR, evidence=evidence, empirical=empirical, shares=shares)
            claims += [holdout(bound=bound) for bound in bounds if bound is not None]
        return tuple(claims)
