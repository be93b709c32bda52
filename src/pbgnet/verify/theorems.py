"""Whether each claim's ledger and bound follow from its recorded figures. There is one checker for each theorem."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from typing import Any

from pbgnet.claims.certificate import Certificate
from pbgnet.claims.claim import Claim
from pbgnet.claims.evidence import (
    Bets,
    ByClass,
    CatoniDraw,
    CatoniGrid,
    ClopperPearson,
    Compression,
    Drawn,
    FromRows,
    Gaffke,
    Hoeffding,
    Pairings,
    Seeger,
    SingleDraw,
    Tandem,
    TwiceGibbs,
    VoteOf51,
)
from pbgnet.claims.ledger import (
    OTHER_CLAIMS,
    OTHER_DRAWS,
    OTHER_PRIORS,
    OTHER_SCALES,
    OTHER_STOPS,
    OTHER_THRESHOLDS,
    SAMPLING,
    THEOREM,
)
from pbgnet.claims.plan import OVERALL, SEARCHED, SECTION_NAMES, Question
from pbgnet.claims.predictors import GIVEN, NETWORK
from pbgnet.claims.wording import subgroup_name
from pbgnet.model.model import Model
from pbgnet.verify.arithmetic import catoni_grid, clopper_pearson, compression, kl_inverse, seeger
from pbgnet.verify.metrics import TWINS
from pbgnet.verify.plan import check_plan, place
from pbgnet.verify.terms import Found
from pbgnet.verify.verdict import Check, compare, no_less

BOUND_TOLERANCE = 1e-10  # above the margin that training's root finding adds
VOTE_FACTOR = 1.55  # of 51 draws
SHARE_TOLERANCE = 1e-12  # relative; training rounds shares down by less
ROUNDING = 1e-9  # the allowance that docs/method.md requires

Shares = dict[str, float]


@dataclass(frozen=True)
class Case:
    """One claim, in its certificate and its file."""

    claim: Claim
    c: Certificate
    model: Model
    question: Question | None = None

    @property
    def prediction_claim(self) -> Claim | None:
        return self.c.prediction_claim if self.claim.is_overall else None

    @property
    def evidence(self) -> Any:
        return self.claim.evidence


def check_claims(model: Model, c: Certificate) -> list[Check]:
    search = model.fit.search
    winners = "; ".join(f"{row.source}, {row.prior_rows} rows" for row in search if row.outcome == "chosen")
    own = f"{model.prior_source}, {model.fit.prior_rows} rows" if model.posterior else ""
    checks = (
        [compare("winning prior", winners, own, note="The search's winner is not this model.")] if own or search else []
    )
    priors = {row.prior for row in search} or {0}
    # The learned priors choose one network among themselves, inside the prior rows.
    networks = {"learned" if row.source == "learned" else row.prior for row in search} or {0}
    questions, delta = _questions(model), c.delta
    note = "The subgroups are those that were asked for."
    checks += check_plan(model, c)
    asked = model.parameters.get("report_by") or ()
    columns = (
        len({str(name).strip().casefold() for name in asked}) if isinstance(asked, list | dict) else int(bool(asked))
    )
    checks.append(compare("columns of subgroups", len(model.fit.breakdowns), columns, note=note))
    for claim in c.claims:
        question = questions.get(place(claim)) if claim.predictor == c.rule else None
        name, due = ("networks", networks) if claim.predictor == NETWORK else ("priors", priors)
        checks += [
            compare(
                "models that competed" if c.held_out else name,
                claim.priors,
                len(due) * model.fit.searched,
                note="The search lists another number.",
            ),
            _allows_for_copies(claim, model),
            compare("confidence", claim.total_delta, delta, note="Every claim must have the certificate's delta."),
            *_CHECKERS[type(claim.evidence)](Case(claim, c, model, question)),
        ]
    return checks


def cases_in(section: str, c: Certificate, model: Model) -> list[Case]:
    """For a section of claims about the deployed predictor."""
    questions = _questions(model)
    return [Case(claim, c, model, questions.get(place(claim))) for claim in c.section(section)]


def _questions(model: Model) -> dict[tuple[Any, ...], Question]:
    return {place(each): each for each in (model.plan.questions if model.plan else ())}


def _allows_for_copies(claim: Claim, model: Model) -> Check:
    due = model.fit.copies > 0 and not isinstance(claim.evidence, TwiceGibbs)
    note = "Where rows are copies, each claim must also be computed without them."
    return compare("bound without copies", "made" if claim.fresh else None, "made" if due else None, note=note)


def _larger(name: str, claim: Claim, bound: float, of_distinct: Callable[[float, int], float]) -> list[Check]:
    """The claim's bound is that on all the rows, or if it is larger, what `of_distinct` gives for the distinct ones."""
    checks = []
    if claim.fresh is not None:
        distinct = of_distinct(claim.fresh.empirical or 0.0, claim.fresh.n) if claim.fresh.n else _in_range(claim, 1.0)
        bound, checks = max(bound, distinct), [_follows(f"distinct {name}", claim.fresh.bound, distinct)]
    # A requirement's or a coverage's bound is its level, which `thresholds.py` sees to.
    return checks if claim.section in SEARCHED else [_follows(name, claim.bound, bound), *checks]


def distinct_errors(claim: Claim) -> float:
    assert claim.fresh is not None
    twin = TWINS[claim.risk]
    errors = (
        0.0
        if claim.fresh.empirical is None
        else (claim.fresh.empirical - twin.low) / (twin.high - twin.low) * claim.fresh.n
    )
    return round(errors) if _is_binomial(claim) else errors


def _is_binomial(claim: Claim) -> bool:
    return TWINS[claim.risk].binary and not claim.grouped and not isinstance(claim.evidence, FromRows)


def rounding_allowance(claim: Claim) -> float:
    """A count is exact, and a sum of fractions is not."""
    return 0.0 if _is_binomial(claim) else TWINS[claim.risk].rounding


def _in_range(claim: Claim, share: float) -> float:
    twin = TWINS[claim.risk]
    return twin.low + share * (twin.high - twin.low)


def _gibbs(case: Case) -> list[Check]:
    c, shares = case.c, _pac_bayes_shares(case.c)
    informed = case.model.prior_source != "random" and not case.model.legacy.always_seeger
    return [
        *_check_ledger(case.claim, shares),
        compare("theorem", case.claim.theorem, "catoni-grid" if informed else "seeger", note=_BY_KIND),
        _follows("risk ceiling", c.risk_ceiling, _risk_ceiling(c, c.empirical_risk, c.n)),
        *_larger("bound", case.claim, _gibbs_bound(c, c.empirical_risk, c.n), partial(_gibbs_bound, c)),
    ]


def _multiple_of_gibbs(case: Case, factor: float) -> list[Check]:
    c, shares, distinct = case.c, _pac_bayes_shares(case.c), case.c.gibbs_claim.fresh
    gibbs = max(_gibbs_bound(c, c.empirical_risk, c.n), distinct.bound if distinct else 0.0)
    bound = _for_predictions(factor * gibbs, c.output_error, 1)
    return [
        *_check_ledger(case.claim, shares),
        _unmeasured(case.claim),
        _follows("prediction bound", case.claim.bound, bound),
    ]


def _tandem(case: Case) -> list[Check]:
    c, shares = case.c, _pac_bayes_shares(case.c)

    def bound(tandem_risk: float, n: int) -> float:
        ceiling = min(1.0, tandem_risk + feature_error(c) + c.output_error + ROUNDING)
        return _for_predictions(4 * seeger(ceiling, 2 * _kl_ceiling(c), n, shares[THEOREM]), c.output_error, 2)

    return [
        *_check_ledger(case.claim, shares),
        _unmeasured(case.claim),
        *_larger("tandem bound", case.claim, bound(1.0 if c.tandem_risk is None else c.tandem_risk, c.n), bound),
    ]


def _counted_shares(case: Case) -> Shares:
    """δ is divided among the priors, a grid's scales, the draws, the claims of a table and the thresholds, in turn."""
    claim, drawn = case.claim, isinstance(case.evidence, Drawn)
    question = case.question or OVERALL
    parts = {OTHER_PRIORS: claim.priors, OTHER_SCALES: 1 / _scale_share(case.c) if drawn else 1}
    parts |= {OTHER_DRAWS: case.evidence.draws if drawn else 1, OTHER_CLAIMS: question.table}
    parts |= {OTHER_STOPS: case.evidence.stops} if isinstance(case.evidence, Compression) else {}
    shares, kept = {}, case.c.delta
    for rivals, count in (parts | {OTHER_THRESHOLDS: question.thresholds}).items():
        shares[rivals], kept = kept - kept / count, kept / count
    return {case.evidence.purpose: kept} | shares


def counted_bound(case: Case, errors: float, n: int) -> float:
    """What the claim's theorem gives for these errors, at the claim's due share of δ."""
    return _in_range(case.claim, _scaled_bound(case, errors, n))


def bound_on_rows(case: Case, found: Found) -> float:
    if isinstance(case.evidence, FromRows):
        return _in_range(case.claim, found.bound(_counted_shares(case)[case.evidence.purpose]))
    return counted_bound(case, found.errors, found.n)


def _scaled_bound(case: Case, errors: float, n: int) -> float:
    evidence, delta = case.evidence, _counted_shares(case)[case.evidence.purpose]
    if n == 0:
        return 1.0
    rate = min(1.0, errors / n + rounding_allowance(case.claim))
    if isinstance(evidence, Compression):
        return compression(int(errors), n, delta)
    if isinstance(evidence, Drawn):
        theorem = catoni_grid if isinstance(evidence, CatoniDraw) else seeger
        return theorem(rate, _log_ratio_ceiling(evidence), n, delta)
    return (
        clopper_pearson(int(errors), n, delta) if _is_binomial(case.claim) else kl_inverse(rate, -math.log(delta) / n)
    )


def _log_ratio_ceiling(draw: Drawn) -> float:
    return draw.log_ratio + ROUNDING * (1 + abs(draw.log_ratio) + draw.weights)


def _held_out(case: Case) -> list[Check]:
    theorem = "clopper-pearson" if _is_binomial(case.claim) else "hoeffding"
    return [compare("theorem for its units", case.claim.theorem, theorem, note=_BY_KIND), *_counted(case)]


def _drawn(case: Case, source: str) -> list[Check]:
    """`source` is the kind of prior that its theorem is for."""
    return [
        compare("drawn from a prior that is", source, case.model.prior_source, note=_BY_KIND),
        _follows("log ratio ceiling", case.evidence.log_ratio_ceiling, _log_ratio_ceiling(case.evidence)),
        *_counted(case),
    ]


def _recorded(case: Case) -> list[Check]:
    """The ledger and the rates. `counts.py` checks the bound of a theorem that needs the rows."""
    claim, name, distinct = case.claim, claim_name(case.claim), case.claim.fresh
    rate = _in_range(claim, case.evidence.errors / claim.n) if claim.n else None
    checks = [*_check_ledger(claim, _counted_shares(case), f"{name} "), _follows(f"{name} rate", claim.empirical, rate)]
    if distinct and distinct.n:
        rate = _in_range(claim, distinct_errors(claim) / distinct.n)
        checks.append(_follows(f"{name} distinct rate", distinct.empirical, rate))
    return checks


def _counted(case: Case) -> list[Check]:
    claim, name = case.claim, claim_name(case.claim)
    names = dict.fromkeys([f"{name} bound", "prediction bound" if claim is case.prediction_claim else f"{name} bound"])
    bound = counted_bound(case, case.evidence.errors, claim.n)

    def of_distinct(_: float, n: int) -> float:
        return counted_bound(case, distinct_errors(claim), n)

    return [*_recorded(case), *(check for each in names for check in _larger(each, claim, bound, of_distinct))]


_BY_KIND = "The theorem is fixed by the kind of prior, and may not be chosen afterwards."
_CHECKERS: dict[Any, Callable[[Case], list[Check]]] = {
    Seeger: _gibbs,
    CatoniGrid: _gibbs,
    TwiceGibbs: lambda case: _multiple_of_gibbs(case, 2.0),
    VoteOf51: lambda case: _multiple_of_gibbs(case, VOTE_FACTOR),
    Tandem: _tandem,
    ClopperPearson: _held_out,
    Hoeffding: _held_out,
    **dict.fromkeys([Gaffke, Bets, ByClass, Pairings], _recorded),
    Compression: _counted,
    SingleDraw: lambda case: _drawn(case, "random"),
    CatoniDraw: lambda case: _drawn(case, "transfer"),
}


def claim_name(claim: Claim) -> str:
    """What the checks of a claim about a deterministic predictor are called."""
    name = "prediction" if claim.predictor in (NETWORK, GIVEN) else "hold-out"
    if claim.is_overall:
        return name
    of = "" if claim.label is None else f" of {claim.label!a}"
    within = f" where {subgroup_name(claim.subgroup)}" if claim.subgroup else ""
    return f"{claim.reported_as or SECTION_NAMES.get(claim.section, claim.section) or name}: {claim.risk}{of}{within}"


def feature_error(c: Certificate) -> float:
    """What the certificate has added to its risks for the rounding of a backbone."""
    evidence: Any = c.gibbs_claim.evidence
    return evidence.feature_error


def _follows(name: str, recorded: float | None, recomputed: float | None) -> Check:
    return no_less(name, recorded, recomputed, BOUND_TOLERANCE, "It does not follow from the recorded measurements.")


def _unmeasured(claim: Claim) -> Check:
    return compare("measured error", claim.empirical, None, note="This theorem does not measure its predictor.")


def _risk_ceiling(c: Certificate, measured: float, n: int) -> float:
    risk, sampling = min(1.0, measured + feature_error(c)), _pac_bayes_shares(c)[SAMPLING]
    if c.terms is not None:
        risk = kl_inverse(risk, -math.log(sampling) / (c.terms * n / c.n)) if sampling else 1.0
    return min(1.0, risk + c.output_error / 2 + ROUNDING)


def _kl_ceiling(c: Certificate) -> float:
    return c.kl * (1 + ROUNDING) + ROUNDING


def _gibbs_bound(c: Certificate, measured: float, n: int) -> float:
    theorem = catoni_grid if isinstance(c.gibbs_claim.evidence, CatoniGrid) else seeger
    return theorem(_risk_ceiling(c, measured, n), _kl_ceiling(c), n, _pac_bayes_shares(c)[THEOREM])


def _for_predictions(bound: float, error: float, draws: int) -> float:
    return min(1.0, bound / (1 - error) ** draws) if error < 1 else 1.0


def _scale_share(c: Certificate) -> float:
    return 1.0 if c.scale_index is None else 6 / math.pi**2 / c.scale_index**2


def _recorded_share(claim: Claim, purpose: str) -> float:
    return math.fsum(share.delta for share in claim.shares if share.purpose == purpose)


def _pac_bayes_shares(c: Certificate) -> Shares:
    """The part of δ for sampling is the user's choice, and is one for all claims. The rest follows from it."""
    sampling = 0.0 if c.terms is None else _recorded_share(c.gibbs_claim, SAMPLING)
    each = max(0.0, c.delta - sampling) / c.priors
    kept = each * _scale_share(c)
    return {THEOREM: kept, OTHER_SCALES: each - kept, OTHER_PRIORS: each * (c.priors - 1), SAMPLING: sampling}


def _check_ledger(claim: Claim, shares: Shares, prefix: str = "") -> list[Check]:
    spent, delta = sum(Fraction(share.delta) for share in claim.shares), claim.total_delta
    adds_up = delta * (1 - SHARE_TOLERANCE) <= spent <= delta
    checks = [Check(f"{prefix}delta", delta, float(spent), adds_up, note="The ledger's shares do not add up to delta.")]
    due = {purpose: share for purpose, share in shares.items() if share > 0}
    for purpose in dict.fromkeys([*due, *(share.purpose for share in claim.shares)]):
        share, note = due.get(purpose, 0.0), "The ledger does not divide delta as this model requires."
        name = f"{prefix}share: {purpose if purpose in due else ascii(purpose)}"
        checks.append(compare(name, _recorded_share(claim, purpose), share, SHARE_TOLERANCE * share, note))
    return checks
