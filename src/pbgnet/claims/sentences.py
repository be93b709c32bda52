"""A certificate in full, with every bound rounded up. `summary.py` has the short form."""

import math
from typing import TYPE_CHECKING

from pbgnet.claims.claim import Claim
from pbgnet.claims.predictors import GIBBS, NETWORK, POSTERIOR_RULES, PREDICTORS
from pbgnet.claims.questions import CLASSES, PRICE, SUBGROUPS, TABLES, TARGET
from pbgnet.claims.risks import FALSE_ALARM, FALSE_DISCOVERY, MISS, RISKS
from pbgnet.claims.wording import at_least, confidence, percent, share, subgroup_name, these_rows, weakness

if TYPE_CHECKING:
    from pbgnet.claims.certificate import Certificate

_MOST_CLASS_LINES = 12
_HIGH_PRICE = 0.5


def new_rows(claim: Claim) -> str:
    """What a claim on the error is about."""
    if claim.timed:
        return "the rows in a later stretch of time, on average"
    return f"a new {claim.noun}'s rows, on average" if claim.grouped else "new rows"


def promise(claim: Claim, who: str = "`predict`") -> str:
    """What a claim about the deployed predictor, here called `who`, says as a clause."""
    within = f", on average over new {claim.noun}s" if claim.grouped else ""
    if claim.is_overall:
        return f"{who} is wrong on at most {percent(claim.bound)} of {new_rows(claim)}"
    if claim.risk == FALSE_DISCOVERY.name:
        return f"at least {at_least(claim.bound)} of the predictions {claim.label!r} are right{within}"
    if claim.risk == MISS.name and claim.subgroup is None:
        return f"{who} misses at most {percent(claim.bound)} of class {claim.label!r}{within}"
    return f"the {claim.subject} is at most {percent(claim.bound)}{within}"


def threshold_in_words(c: "Certificate") -> str | None:
    """A prediction that is not the class with the highest score looks like a bug without it."""
    if c.threshold is None or not (targets := c.section(TARGET)):
        return None
    label, lead = targets[0].label, min(max(c.threshold, -700), 700)
    who, does = ("its best class's", "answers") if label is None else ("that class's", f"says {label!r}")
    if _has_two_classes(c):
        return f"The model {does} whenever {who} score is above {1 / (1 + math.exp(-lead)):.4g}."
    return f"The model {does} whenever {who} score is above {math.exp(lead):.4g} times every other's."


def price_warning(c: "Certificate") -> str | None:
    if any(claim.bound > _HIGH_PRICE for claim in c.section(PRICE)):
        return "That price is very high. A milder target or better columns would lower it."
    return None


def stated_above(c: "Certificate", claim: Claim) -> str | None:
    """The target or its price, if a claim of the table of classes bounds the same rate once more, and less tightly."""
    if claim.section != CLASSES:
        return None
    for section, name in ((TARGET, "the target"), (PRICE, "the target's price")):
        for headline in c.section(section):
            same = (headline.risk, headline.label) == (claim.risk, claim.label)
            # Of two classes, a false alarm of one is a miss of the other.
            mirrored = (headline.risk, claim.risk) == (FALSE_ALARM.name, MISS.name) and headline.label != claim.label
            if same or (mirrored and _has_two_classes(c)):
                return name
    return None


def _has_two_classes(c: "Certificate") -> bool:
    return len({claim.label for claim in c.section(CLASSES)}) == 2


def sentences(c: "Certificate") -> list[str]:
    """The deployed predictor comes first, and of its claims any target."""
    sure, deployed, gibbs, lines = f"With {confidence(c.delta)} confidence", c.prediction_claim, c.gibbs_claim, []
    unit = c.main_claim.unit
    for target, price in zip(c.section(TARGET), c.section(PRICE), strict=False):
        lines.append(f"{sure}, {promise(target)}.")
        lines.append(f"The price, {sure.lower()}: {promise(price)}. That is {price.working}.")
        lines += filter(None, (price_warning(c), threshold_in_words(c), f"The first bound is {target.working}."))
    if deployed is not None:
        lines.append(f"{sure}, {promise(deployed)}.")
        lines.append(f"`predict` runs {PREDICTORS[deployed.predictor]}. Its bound is {deployed.working}.")
    of_gibbs = gibbs and f"the Gibbs risk, of {PREDICTORS[GIBBS]}, is at most {percent(c.bound)}: {gibbs.working}."
    if deployed is None:
        lines.append(f"{sure}, {of_gibbs}")
    lines += c.remarks
    if c.weak:
        lines.append(weakness(c.baseline_risk, unit))
    elif deployed is not None and deployed.bound >= c.baseline_risk and not c.section(TARGET):
        lines.append(
            "The bound on `predict` is no better than always guessing the commonest class, which errs on "
            f"{percent(c.baseline_risk)} of {these_rows(unit)}."
        )
    for section in TABLES:
        if rows := table_rows(c, section):
            lines.append(f"{sure}, all of these hold together, by {'class' if section == CLASSES else 'subgroup'}:")
            lines += _table_lines(c, rows, section)
    each = "Each bound or table" if c.section(CLASSES) else "Each bound"
    lines.append(f"{each} holds on its own, assuming that {'; '.join(c.assumptions)}.")
    if deployed is not None and gibbs is not None:
        other = "" if c.rule in POSTERIOR_RULES else " That is another predictor than `predict`"
        other += ", and has no threshold." if c.section(TARGET) else "." * bool(other)
        lines.append(f"For researchers: {of_gibbs}{other}")
    if c.rule == NETWORK and gibbs is None:  # a user's own module, whose `predict` is another predictor
        lines = [line.replace(f"`predict` runs {PREDICTORS[NETWORK]}", "It is one fixed draw") for line in lines]
        return [line.replace("`predict`", "the network") for line in lines]
    return lines


def table_rows(c: "Certificate", section: str) -> dict[str, list[Claim]]:
    """A table's claims, by the name of their class or subgroup. "Any other value" is left out if no row has one."""
    rows: dict[str, list[Claim]] = {}
    for claim in c.section(section):
        rows.setdefault(repr(claim.label) if claim.subgroup is None else subgroup_name(claim.subgroup), []).append(
            claim
        )
    return {name: row for name, row in rows.items() if row[0].n or not (row[0].subgroup and row[0].subgroup[1] is None)}


def column_name(claim: Claim) -> str:
    if claim.section == SUBGROUPS:
        return "Error" if claim.label is None else f"Missed {claim.label!r}"
    return RISKS[claim.risk].heading


def measured(claim: Claim) -> str:
    """Its count, or with groups its mean."""
    if claim.grouped:
        return f"{claim.empirical or 0:.2%} over {claim.n:,} {claim.noun}{'s' * (claim.n != 1)}"
    return f"{getattr(claim.evidence, 'errors', 0):,} of {claim.n:,}"


def _table_lines(c: "Certificate", rows: dict[str, list[Claim]], section: str) -> list[str]:
    shares = {share(claim.delta) for row in rows.values() for claim in row}

    def cell(claim: Claim) -> str:
        name, own = column_name(claim), f", δ = {share(claim.delta)}" * (len(shares) > 1)
        if above := stated_above(c, claim):
            return f"{name[:1].lower()}{name[1:]} is {above}"
        return f"{name[:1].lower()}{name[1:]} at most {percent(claim.bound)} ({measured(claim)}{own})"

    shown = list(rows)
    if section == CLASSES and len(rows) > _MOST_CLASS_LINES:
        shown = sorted(rows, key=lambda name: -rows[name][0].bound)[:_MOST_CLASS_LINES]
    lines = [f"  {name}: {'; '.join(map(cell, rows[name][: 1 + _MOST_CLASS_LINES]))}." for name in shown]
    first = rows[shown[0]][0]
    hidden = len(shown) < len(rows) or len(rows[shown[0]]) > 1 + _MOST_CLASS_LINES
    more = " The other classes are in `claims` and in the report." * hidden
    at = "its own share of δ" if len(shares) > 1 else f"δ = {share(first.delta)}"
    return [*lines, f"  Each is by the same theorem as the bound on `predict`, at {at}.{more}"]
