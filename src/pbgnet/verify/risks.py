"""Measuring the posterior and the prior on the bound rows, and comparing that with the certificate."""

from collections.abc import Callable
from typing import Any

import numpy as np

from pbgnet import progress
from pbgnet.claims.certificate import Certificate
from pbgnet.claims.claim import ClopperPearson, Tandem
from pbgnet.claims.risks import Outcomes, tally_risks
from pbgnet.storage.header import Header
from pbgnet.verify import noise
from pbgnet.verify.gaussian import GaussianNetwork
from pbgnet.verify.rows import Inputs
from pbgnet.verify.sign import SignNetwork
from pbgnet.verify.theorems import holdout_name
from pbgnet.verify.verdict import Check, compare

Network = SignNetwork | GaussianNetwork

# A feature's rounding to float32 may tip the other way here, which moves an exact risk by less than this.
RISK_TOLERANCE = 1e-7
# The share of counted rows or terms that such a rounding may turn.
FLIPPED_SHARE = 2e-6
# In place of both, where training ran a backbone in float32.
BACKBONE_TOLERANCE = 1e-4
_TIE = 1e-7  # as docs/model-file.md specifies
_NUMBERS_AT_ONCE = 1 << 21  # 16 MB for each working array
_MOST_ROWS_AT_ONCE = 8192  # larger batches are no faster

_CHANGED = "The weights, the preprocessing, the split or the rows are not those that were measured."


def check_risks(
    header: Header,
    c: Certificate,
    posterior: Network,
    prior: Network,
    inputs: Inputs,
    rows: np.ndarray,
    labels: np.ndarray,
) -> list[Check]:
    """`rows` are the bound rows' positions in the data, and `labels` their class indices."""
    n, terms, rough = len(rows), c.terms, header.backbone is not None
    key, passes = noise.key(header.fit.seed, "measurement"), terms // n if terms else 1
    size = min(_MOST_ROWS_AT_ONCE, max(1, _NUMBERS_AT_ONCE // max(posterior.breadth(), inputs.breadth())))
    total = squares = 0.0
    of_prior = None if header.prior.source == "random" else Outcomes(labels, np.empty(n, int), np.empty(n, bool))
    with progress.task("Verifying", n * passes) as advance:
        for start in range(0, n, size):
            part = slice(start, start + size)
            x, y = inputs(rows[part]), labels[part]
            if of_prior is not None:
                of_prior.predicted[part], of_prior.unsure[part] = _own_predictions(prior, x)
            if terms:
                draw, numbers = posterior.sampler(x), start + np.arange(len(y))
                for p in range(passes):
                    total += _sampled_errors(draw, noise.word(key, p * n + numbers), y)
                    advance(len(y))
            else:
                assert isinstance(posterior, SignNetwork)
                losses = (1 - np.where(y == 1, 1, -1) * posterior.averages(x)[:, 0]) / 2
                total, squares = total + float(losses.sum()), squares + float(losses @ losses)
                advance(len(y))

    def flips(count: int) -> int:
        """How many of `count` close calls rounding may turn."""
        return 1 + int(BACKBONE_TOLERANCE * count) if rough else int(FLIPPED_SHARE * count)

    exact = BACKBONE_TOLERANCE if rough else RISK_TOLERANCE
    tolerance = flips(terms) / terms + 1e-14 if terms else exact
    tandem_risks: list[float | None] = [
        claim.evidence.tandem_risk for claim in c.claims if isinstance(claim.evidence, Tandem)
    ]
    return [
        compare("empirical risk", c.empirical_risk, total / (n * passes), tolerance, _CHANGED),
        *(
            compare("tandem risk", risk, None if terms else squares / n, exact, _CHANGED)
            for risk in tandem_risks or [None]
        ),
        *_check_tallies(header, c, of_prior, flips(n)),
        compare("baseline risk", c.baseline_risk, 1 - int(np.bincount(labels).max()) / n, 1e-14, _CHANGED),
    ]


def _check_tallies(header: Header, c: Certificate, of_prior: Outcomes | None, flips: int) -> list[Check]:
    """The counts behind every hold-out claim. A random prior can have none, and any other has one on its error."""
    tallies = [] if of_prior is None else tally_risks(of_prior, header.schema.classes.values)
    counted, checks = {(tally.risk, tally.label): tally for tally in tallies}, []
    if tallies and c.holdout_claim is None:
        checks.append(compare("hold-out errors", None, tallies[0].errors, note=_CHANGED))
    for claim in c.claims:
        if isinstance(claim.evidence, ClopperPearson):
            name, tally = holdout_name(claim), counted.get((claim.risk, claim.label))
            checks.append(compare(f"{name} errors", claim.evidence.errors, tally and tally.errors, flips, _CHANGED))
            if tally is not None:
                checks.append(compare(f"{name} rows", claim.n, tally.n, note=_CHANGED))
    return checks


def _sampled_errors(draw: Callable[[np.ndarray], np.ndarray], keys: np.ndarray, labels: np.ndarray) -> int:
    scores = draw(keys)
    chosen = scores[:, 0] > 0 if scores.shape[1] == 1 else scores.argmax(1)
    return int(np.count_nonzero((chosen != labels) | np.isnan(scores).any(1)))


def _own_predictions(prior: Network, x: Any) -> tuple[np.ndarray, np.ndarray]:
    """Each row's class, and whether its lead is too short to be sure of."""
    scores = prior.class_scores(x)
    ranked = np.sort(scores, axis=1)
    return scores.argmax(1), ~(ranked[:, -1] - ranked[:, -2] > _TIE)
