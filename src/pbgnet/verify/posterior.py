"""Measuring the posterior and the prior on the bound rows, and comparing that with the certificate."""

from collections.abc import Callable

import numpy as np

from pbgnet.claims.certificate import Certificate
from pbgnet.claims.predictors import PRIOR
from pbgnet.model.model import Model
from pbgnet.verify import noise
from pbgnet.verify.counts import BACKBONE_TOLERANCE, CHANGED, check_counts, flips
from pbgnet.verify.gaussian import GaussianNetwork
from pbgnet.verify.metrics import of_classes
from pbgnet.verify.rows import Inputs
from pbgnet.verify.sign import SignNetwork
from pbgnet.verify.split import Split
from pbgnet.verify.theorems import ROUNDING, feature_error
from pbgnet.verify.verdict import Check, compare, no_less

Network = SignNetwork | GaussianNetwork

# A recorded risk may be this much above the recomputed one: a feature's rounding to float32 may tip the other way.
RISK_TOLERANCE = 1e-7
_TIE = 1e-7  # as docs/model-file.md specifies


def check_risks(
    model: Model,
    c: Certificate,
    posterior: Network,
    prior: Network,
    inputs: Inputs,
    split: Split,
    seed: int,
) -> list[Check]:
    """`seed` keys the sampled terms."""
    rows, labels, (weights, n), terms, uses_float32 = (
        split.rows,
        split.labels,
        split.weights(),
        c.terms,
        model.uses_float32,
    )
    key, passes, losses = noise.key(seed, "measurement"), terms // n if terms else 1, np.zeros(len(rows))
    informed, predicted, unsure = model.prior_source != "random", np.empty(len(rows), int), np.empty(len(rows), bool)
    stated = model.require_posterior()
    for part, x in inputs.batches(rows, stated.layers, stated.architecture.sizes[0], posterior.breadth()):
        y = labels[part]
        if informed:
            predicted[part], unsure[part] = prior.own_predictions(x, _TIE)
        if terms:
            draw, numbers = posterior.sampler(x), np.arange(part.start, part.stop)
            for p in range(passes):
                losses[part] += _sampled_errors(draw, noise.word(key, p * len(rows) + numbers), y)
        else:
            assert isinstance(posterior, SignNetwork)
            losses[part] = (1 - np.where(y == 1, 1, -1) * posterior.averages(x)[:, 0]) / 2

    of_prior = of_classes(labels, predicted, unsure) if informed else None
    paid = ROUNDING + (feature_error(c) or model.legacy.unpaid_rounding)
    exact = BACKBONE_TOLERANCE if uses_float32 else RISK_TOLERANCE

    def risk(name: str, recorded: float | None, weights: np.ndarray, n: int, power: int) -> Check:
        found = None if n == 0 or (terms and power == 2) else float(weights @ losses**power) / (n * passes)
        tolerance = flips(terms, uses_float32) / max(1, n * passes) + 1e-12 if terms else exact
        return no_less(name, recorded, found, tolerance, CHANGED, paid)

    checks = [
        risk("empirical risk", c.empirical_risk, weights, n, 1),
        risk("tandem risk", c.tandem_risk, weights, n, 2),
        *check_counts(c, PRIOR, split, of_prior),
        *(split.check_subgroups() if c.rule == PRIOR else ()),
        compare("baseline risk", c.baseline_risk, 1 - float(np.bincount(labels, weights).max()) / n, 1e-11, CHANGED),
    ]
    for claim, power in ((c.gibbs_claim, 1), (c.tandem_claim, 2)):
        if claim is not None and claim.fresh is not None:
            weights, n = split.weights(distinct=True)
            checks.append(compare("distinct rows", claim.fresh.n, n, note=CHANGED))
            checks.append(risk("risk on the distinct rows", claim.fresh.empirical, weights, n, power))
    if of_prior is not None and c.holdout_claim is None:
        checks.append(Check("hold-out errors", None, "a count", False, note=CHANGED))
    return checks


def _sampled_errors(draw: Callable[[np.ndarray], np.ndarray], keys: np.ndarray, labels: np.ndarray) -> np.ndarray:
    scores = draw(keys)
    chosen = scores[:, 0] > 0 if scores.shape[1] == 1 else scores.argmax(1)
    return (chosen != labels) | np.isnan(scores).any(1)
