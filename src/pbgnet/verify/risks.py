"""Measuring the posterior and the prior on the bound rows, and comparing that with the certificate."""

import math
from collections import Counter
from collections.abc import Callable, Iterable
from typing import cast

import numpy as np

from pbgnet.claims.certificate import Certificate
from pbgnet.claims.evidence import Counted
from pbgnet.claims.predictors import PRIOR
from pbgnet.claims.questions import COVERAGE
from pbgnet.claims.risks import RISKS, Outcomes, confusion
from pbgnet.model.model import Model
from pbgnet.verify import noise
from pbgnet.verify.gaussian import GaussianNetwork
from pbgnet.verify.rows import Inputs
from pbgnet.verify.sign import SignNetwork
from pbgnet.verify.split import Split
from pbgnet.verify.theorems import ROUNDING, claim_name, feature_error, fresh_errors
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
    model: Model,
    c: Certificate,
    posterior: Network,
    prior: Network,
    inputs: Inputs,
    split: Split,
    seed: int,
) -> list[Check]:
    """`seed` keys the sampled terms."""
    rows, labels, (weights, n), terms, rough = split.rows, split.labels, split.weights(), c.terms, model.rough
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

    of_prior = split.outcomes(predicted, unsure) if informed else None
    paid = ROUNDING + (feature_error(c) or UNPAID_BACKBONE_ERROR * (rough and model.fit.noise == "seed"))
    exact = BACKBONE_TOLERANCE if rough else RISK_TOLERANCE

    def risk(name: str, recorded: float | None, weights: np.ndarray, n: int, power: int) -> Check:
        found = None if n == 0 or (terms and power == 2) else float(weights @ losses**power) / (n * passes)
        tolerance = flips(terms, rough) / max(1, n * passes) + 1e-12 if terms else exact
        return no_less(name, recorded, found, tolerance, CHANGED, paid)

    checks = [
        risk("empirical risk", c.empirical_risk, weights, n, 1),
        risk("tandem risk", c.tandem_risk, weights, n, 2),
        *check_counts(model, c, PRIOR, of_prior),
        *(split.check_subgroups() if c.rule == PRIOR else ()),
        compare("baseline risk", c.baseline_risk, 1 - float(np.bincount(labels, weights).max()) / n, 1e-11, CHANGED),
    ]
    for claim, power in ((c.gibbs_claim, 1), (c.tandem_claim, 2)):
        if claim is not None and claim.fresh is not None:
            weights, n = split.weights(fresh=True)
            checks.append(compare("fresh rows", claim.fresh.n, n, note=CHANGED))
            checks.append(risk("risk on the fresh rows", claim.fresh.empirical, weights, n, power))
    if of_prior is not None and c.holdout_claim is None:
        checks.append(Check("hold-out errors", None, "a count", False, note=CHANGED))
    return checks


def flips(count: int, rough: bool) -> int:
    """How many of `count` close calls rounding may turn."""
    return 1 + int(BACKBONE_TOLERANCE * count) if rough else int(FLIPPED_SHARE * count)


def check_counts(
    model: Model,
    c: Certificate,
    predictor: str,
    outcomes: Outcomes | None,
    answers: Outcomes | None = None,
    covered: Outcomes | None = None,
) -> list[Check]:
    """The counts behind each claim about a deterministic predictor. Without `outcomes` it can have none.

    Training takes more rows for near-ties than the checker does, so its count is never the smaller.
    """
    claims = [claim for claim in c.claims if claim.predictor == predictor and isinstance(claim.evidence, Counted)]
    allowed, checks, ties = flips(model.fit.rows - model.fit.prior_rows, model.rough), [], 0
    for claim in claims:
        name, evidence = claim_name(claim), cast(Counted, claim.evidence)
        if outcomes is None or claim.subgroup not in (None, *outcomes.subgroups):
            checks.append(compare(f"{name} errors", evidence.errors, None, note=CHANGED))
            continue
        counted = covered if claim.section == COVERAGE and covered else outcomes
        if model.picks is not None:  # each picked row counts as an error
            picked = np.isin(np.arange(len(counted.true)), model.picks.arrays["rows"])
            counted = counted._replace(unsure=counted.unsure | picked)
        tally = claim.question.tally(model.schema.classes.values, counted, answers)
        more, paid = min(evidence.near_ties, math.ceil(evidence.errors)) + allowed, ROUNDING * claim.grouped
        counts = [(name, evidence.errors, claim.n, tally.errors, tally.n)]
        if claim.fresh is not None and tally.fresh is not None:
            counts.append((f"{name} fresh", fresh_errors(claim), claim.fresh.n, *tally.fresh))
        for name, errors, n, found, found_n in counts:
            checks.append(no_less(f"{name} errors", errors, found, more, CHANGED, paid))
            # A near-tie that meets a condition adds a row only by adding an error.
            extra = max(0, errors - found + paid) * RISKS[claim.risk].conditions_on_prediction
            checks.append(compare(f"{name} rows", n, found_n, extra, CHANGED))
        ties = max(ties, evidence.near_ties)
    if outcomes is not None and predictor == c.rule and model.fit.confusion:
        checks.append(check_confusion(model.fit.confusion, outcomes, ties + allowed))
    return checks


def check_confusion(recorded: Iterable[tuple[int, int, int]], outcomes: Outcomes, movable: int) -> Check:
    """Each of the `movable` rows may have left one cell for another."""
    gaps = Counter({cell[:2]: cell[2] for cell in recorded})
    gaps.subtract({cell[:2]: cell[2] for cell in confusion(outcomes)})
    return compare("rows misplaced in the confusion matrix", sum(map(abs, gaps.values())), 0, 2 * movable, CHANGED)


def _sampled_errors(draw: Callable[[np.ndarray], np.ndarray], keys: np.ndarray, labels: np.ndarray) -> np.ndarray:
    scores = draw(keys)
    chosen = scores[:, 0] > 0 if scores.shape[1] == 1 else scores.argmax(1)
    return (chosen != labels) | np.isnan(scores).any(1)
