"""Checking a module's certificate again. The bounds are recomputed by `pbgnet.verify`'s own arithmetic."""

import math
import os
from dataclasses import replace
from typing import Any

from torch import nn
from torch.utils import data

from pbgnet import bounds, notices, progress
from pbgnet.certify.core import measure
from pbgnet.certify.theorems import ROUNDING, DrawTerms
from pbgnet.claims.claim import Claim
from pbgnet.claims.ledger import SAMPLING, THEOREM
from pbgnet.claims.plan import Tally
from pbgnet.claims.predictors import NETWORK
from pbgnet.claims.rule import DecisionRule
from pbgnet.claims.summary import headline
from pbgnet.custom import gibbs, network
from pbgnet.custom.handover import Saved, conversion_for, load
from pbgnet.custom.preparation import Prepared, prepare
from pbgnet.custom.record import check_frozen
from pbgnet.custom.state import differences, digest
from pbgnet.storage.module_file import ModuleRun
from pbgnet.verify.arithmetic import kl_inverse, seeger
from pbgnet.verify.counts import CHANGED, check_confusion
from pbgnet.verify.theorems import BOUND_TOLERANCE, VOTE_FACTOR, claim_name
from pbgnet.verify.verdict import Check, Verdict, compare, no_less

# The checker takes fewer rows for near-ties than the author did, so that its count is never the larger.
_CAUTION = 0.5
_UNFOLLOWED = "It does not follow from the recorded measurements."


def verify(
    path: str | os.PathLike[str],
    module: nn.Module,
    loader: data.DataLoader,
    *,
    groups: Any = None,
    device: Any = None,
    verbose: bool | str = "auto",
) -> Verdict:
    """Recompute the certificate in a file from `save`. The result is true if all its checks pass.

    Args:
        module: As for `load`. If it has the weights that the author converted, such as a published model's, the
            verdict confirms that they are the prior.
        loader: The bound rows, in the same order and through the same `collate_fn`.
        groups: Each row's group, if the certificate has groups.
    """
    saved = load(path, module)
    c, run = saved.certificate, saved.certificate.run
    with notices.keeping() as warnings, progress.showing(verbose):
        prepared = prepare(saved.model, loader, groups, run.seed, device, run.call)
        checks = _check_run(run, prepared)
        if all(check.ok for check in checks):
            checks.append(compare("baseline risk", c.baseline_risk, prepared.baseline_risk, 1e-11, CHANGED))
            checks += _check_gibbs(c, prepared) if run.draw is None else _check_network(saved, prepared)
    unchecked = ("the module's code holds nothing that was learned from these rows", *c.assumptions)
    return Verdict(tuple(checks), unchecked, (_about_prior(saved, module),), tuple(warnings), claim=headline(c))


def _check_run(run: ModuleRun, prepared: Prepared) -> list[Check]:
    found = prepared.run([])
    note = "These are not the certified rows, in their order, with their groups and their collate_fn."
    checks = [compare(name, getattr(run, name), getattr(found, name), note=note) for name in ("rows", "groups")]
    checks.append(compare("fingerprint", run.fingerprint, found.fingerprint, note=note))
    for name in ("class_counts", "call", "weights", "coordinates"):
        checks.append(compare(name.replace("_", " "), str(getattr(run, name)), str(getattr(found, name)), note=CHANGED))
    return checks


def _about_prior(saved: Saved, module: nn.Module) -> str:
    own = conversion_for(saved.certificate.run, module)
    other = differences(check_frozen(own), check_frozen(saved.model))
    if not other:
        return "The prior is centred on the weights of the module that you gave, which must not have seen these rows."
    return (
        f"The prior is taken on trust: {len(other):,} of its tensors, such as {other[0]!r}, are not those of the "
        "module that you gave. One that was fitted to these rows would pass, with a false certificate."
    )


def _same_claims(c: bounds.Certificate, due: list[Claim]) -> Check:
    """Whether the file has just the claims and ledgers that its own figures give. Their bounds are checked apart."""
    recorded, remade = ([replace(claim, bound=0.0, evidence=None) for claim in each] for each in (c.claims, due))  # type: ignore[arg-type]
    theorems = [claim.theorem for claim in c.claims] == [claim.theorem for claim in due]
    return Check("claims", len(c.claims), len(due), theorems and recorded == remade, note=_UNFOLLOWED)


def _check_gibbs(c: bounds.Certificate, prepared: Prepared) -> list[Check]:
    sampling = gibbs.Sampling(prepared, c.terms)
    found = sampling.measure(_CAUTION)
    due = gibbs.gibbs_certificate(replace(found, risk=c.empirical_risk, kl=c.kl), c.delta, c.priors)
    ceiling = min(1.0, kl_inverse(c.empirical_risk, -math.log(due.ledger.share(SAMPLING)) / sampling.terms) + ROUNDING)
    bound = seeger(ceiling, c.kl * (1 + ROUNDING) + ROUNDING, found.n, due.ledger.share(THEOREM))
    return [
        _same_claims(c, list(due.claims)),
        compare("terms", c.terms, sampling.terms, note=CHANGED),
        no_less("KL", c.kl, found.kl, ROUNDING * (1 + found.kl), CHANGED, ROUNDING * (1 + found.kl) / 2),
        no_less("empirical risk", c.empirical_risk, found.risk, 1.0, CHANGED, ROUNDING),
        no_less("risk ceiling", c.risk_ceiling, ceiling, BOUND_TOLERANCE, _UNFOLLOWED),
        no_less("bound", c.gibbs_bound, bound, BOUND_TOLERANCE, _UNFOLLOWED),
        no_less("prediction bound", c.prediction_bound, min(1.0, VOTE_FACTOR * bound), BOUND_TOLERANCE, _UNFOLLOWED),
    ]


def _check_network(saved: Saved, prepared: Prepared) -> list[Check]:
    c, run, runner = saved.certificate, saved.certificate.run, prepared.runner
    assert saved.network is not None
    first: Any = c.claims[0].evidence
    draw = network.measure_draw(prepared, run.draw.index, _CAUTION)
    measured, stored = [draw.found], saved.network.state_dict()
    if any(digest(values) != digest(stored[name]) for name, values in runner.weights.items()):
        runner.forget()
        runner.network.load_state_dict(stored)  # its last digits differ from the draw's here, so both must hold
        measured.append(network.measure_network(prepared, _CAUTION))
    paid, note = (
        ROUNDING * (1 + abs(draw.log_ratio) + runner.coordinates),
        "The network is not the draw that it claims to be.",
    )
    checks = [
        compare("draw's key", str(run.draw.key), str(draw.key), note=note),
        Check(
            "draw", draw.number, f"below {first.draws}", draw.number < first.draws, note="Not all draws are paid for."
        ),
        no_less("log ratio", first.log_ratio, draw.log_ratio, paid / 2, note, paid / 2),
        check_confusion(run.confusion, prepared.survey.labels, draw.found.predicted, first.near_ties),
    ]
    terms, due, questions = DrawTerms(c.delta, c.priors, draws=first.draws), [], prepared.plan(c.delta).questions
    tallies = [measure(questions, DecisionRule(), prepared.evaluation(each)) for each in measured]
    for claim, question, *found in zip(c.claims, questions, *tallies, strict=False):
        evidence: Any = claim.evidence
        tally: Tally = max(found, key=lambda each: each.errors)
        due.append(terms.claim(NETWORK, tally._replace(errors=evidence.errors), first.log_ratio, runner.coordinates))
        name, allowance = claim_name(claim), 0.0 if tally.binomial else ROUNDING
        rate = min(1.0, evidence.errors / max(1, tally.n) + allowance)
        ceiling = first.log_ratio + ROUNDING * (1 + abs(first.log_ratio) + runner.coordinates)
        bound = seeger(rate, ceiling, tally.n, c.delta / c.priors / first.draws / question.table) if tally.n else 1.0
        checks += [
            no_less(f"{name} errors", evidence.errors, tally.errors, evidence.near_ties + 1, CHANGED, allowance),
            no_less(f"{name} bound", claim.bound, bound, BOUND_TOLERANCE, _UNFOLLOWED),
        ]
    return [*checks, _same_claims(c, due)]
