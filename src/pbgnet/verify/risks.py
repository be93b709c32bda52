"""Measuring the posterior and the prior on the bound rows, and comparing that with the certificate."""

from collections.abc import Callable

import numpy as np

from pbgnet import progress
from pbgnet.claims.certificate import Certificate
from pbgnet.claims.evidence import Counted
from pbgnet.claims.predictors import PRIOR
from pbgnet.claims.risks import ERROR, Outcomes, tally_risks
from pbgnet.storage.header import Header
from pbgnet.verify import noise
from pbgnet.verify.gaussian import GaussianNetwork
from pbgnet.verify.rows import Inputs
from pbgnet.verify.sign import SignNetwork
from pbgnet.verify.theorems import ROUNDING, claim_name, feature_error
from pbgnet.verify.verdict import Check, compare, no_less

Network = SignNetwork | GaussianNetwork

# A recorded risk may be this much above the recomputed one: a feature's rounding to float32 may tip the other way.
RISK_TOLERANCE = 1e-7
# And a count by this share of its rows or terms.
FLIPPED_SHARE = 2e-6
# In place of both, where training ran a backbone in float32.
BACKBONE_TOLERANCE = 1e-4
# Release 0.1 added nothing to a risk for that, so its files may be this much below. Their verdict says so.
UNPAID_BACKBONE_ERROR = 1e-5
_TIE = 1e-7  # as docs/model-file.md specifies

CHANGED = "The weights, the preprocessing, the split or the rows are not those that were measured."


def check_risks(
    header: Header,
    c: Certificate,
    posterior: Network,
    prior: Network,
    inputs: Inputs,
    rows: np.ndarray,
    labels: np.ndarray,
    seed: int,
) -> list[Check]:
    """`rows` are the bound rows' positions in the data, and `labels` their class indices. `seed` keys the terms."""
    n, terms, rough = len(rows), c.terms, header.rough
    key, passes = noise.key(seed, "measurement"), terms // n if terms else 1
    total = squares = 0.0
    of_prior = None if header.prior.source == "random" else Outcomes(labels, np.empty(n, int), np.empty(n, bool))
    with progress.task("Verifying", n * passes) as advance:
        for part in inputs.batches(n, posterior.breadth()):
            x, y = inputs(rows[part]), labels[part]
            if of_prior is not None:
                of_prior.predicted[part], of_prior.unsure[part] = prior.own_predictions(x, _TIE)
            if terms:
                draw, numbers = posterior.sampler(x), np.arange(part.start, part.stop)
                for p in range(passes):
                    total += _sampled_errors(draw, noise.word(key, p * n + numbers), y)
                    advance(len(y))
            else:
                assert isinstance(posterior, SignNetwork)
                losses = (1 - np.where(y == 1, 1, -1) * posterior.averages(x)[:, 0]) / 2
                total, squares = total + float(losses.sum()), squares + float(losses @ losses)
                advance(len(y))

    paid = ROUNDING + (feature_error(c) or UNPAID_BACKBONE_ERROR * (rough and header.fit.noise == "seed"))
    exact = BACKBONE_TOLERANCE if rough else RISK_TOLERANCE
    tolerance = flips(terms, rough) / terms + 1e-14 if terms else exact
    checks = [
        no_less("empirical risk", c.empirical_risk, total / (n * passes), tolerance, CHANGED, paid),
        no_less("tandem risk", c.tandem_risk, None if terms else squares / n, exact, CHANGED, paid),
        *check_counts(header, c, PRIOR, of_prior),
        compare("baseline risk", c.baseline_risk, 1 - int(np.bincount(labels).max()) / n, 1e-14, CHANGED),
    ]
    if of_prior is not None and c.holdout_claim is None:
        checks.append(Check("hold-out errors", None, "a count", False, note=CHANGED))
    return checks


def flips(count: int, rough: bool) -> int:
    """How many of `count` close calls rounding may turn."""
    return 1 + int(BACKBONE_TOLERANCE * count) if rough else int(FLIPPED_SHARE * count)


def check_counts(header: Header, c: Certificate, predictor: str, outcomes: Outcomes | None) -> list[Check]:
    """The counts behind each claim about a deterministic predictor. Without `outcomes` it can have none.

    Training takes more rows for near-ties than the checker does, so its count is never the smaller.
    """
    tallies = [] if outcomes is None else tally_risks(outcomes, header.schema.classes.values)
    counted, checks = {(tally.risk, tally.label): tally for tally in tallies}, []
    for claim in c.claims:
        if claim.predictor == predictor and isinstance(claim.evidence, Counted):
            name, tally, errors = claim_name(claim), counted.get((claim.risk, claim.label)), claim.evidence.errors
            more = min(claim.evidence.near_ties, errors) + flips(c.n, header.rough)
            checks.append(no_less(f"{name} errors", errors, tally and tally.errors, more, CHANGED))
            if tally is not None:
                # A near-tie that meets a condition adds a row only by adding an error.
                extra = max(0, errors - tally.errors)
                checks.append(compare(f"{name} rows", claim.n, tally.n, extra * (claim.risk != ERROR.name), CHANGED))
    return checks


def _sampled_errors(draw: Callable[[np.ndarray], np.ndarray], keys: np.ndarray, labels: np.ndarray) -> int:
    scores = draw(keys)
    chosen = scores[:, 0] > 0 if scores.shape[1] == 1 else scores.argmax(1)
    return int(np.count_nonzero((chosen != labels) | np.isnan(scores).any(1)))
