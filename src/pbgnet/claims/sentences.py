"""A certificate in full, with every bound rounded up. `summary.py` has the short form."""

import math
from decimal import ROUND_CEILING
from typing import TYPE_CHECKING

from pbgnet.claims.claim import Claim
from pbgnet.claims.comparison import jointly
from pbgnet.claims.evidence import Compression
from pbgnet.claims.metrics import FALSE_ALARM, MISS, UNCOVERED
from pbgnet.claims.plan import CLASSES, COVERAGE, REQUIRED, SEARCHED, SECTION_NAMES, SUBGROUPS, TABLES, TRADE_OFF
from pbgnet.claims.predictors import GIBBS, GIVEN, NETWORK, POSTERIOR_RULES, PREDICTORS
from pbgnet.claims.reported import MetricBound
from pbgnet.claims.wording import (
    DAYS,
    amount,
    at_least,
    confidence,
    counted,
    limit,
    number,
    percent,
    share,
    subgroup_name,
    these_rows,
    weakness,
    with_unit,
)

if TYPE_CHECKING:
    from pbgnet.claims.certificate import Certificate

_MOST_CLASS_LINES = 12
_MOST_SHARES = 4
_HIGH_TRADE_OFF = 0.5


def new_rows(claim: Claim) -> str:
    """What a claim on the error is about."""
    if claim.timed:
        return "the rows in a later stretch of time, on average"
    return f"a new {claim.noun}'s rows, on average" if claim.grouped else "new rows"


def promise(claim: Claim, who: str = "`predict`") -> str:
    """What a claim about the deployed predictor, here called `who`, says as a clause."""
    within = f", on average over new {claim.noun}s" if claim.grouped else ""
    if claim.is_overall and claim.grading is None:
        return f"{who} is {claim.wrong} on at most {percent(claim.bound)} of {new_rows(claim)}"
    if claim.risk == UNCOVERED.name and claim.subgroup is None:
        held = "interval holds the true value" if claim.of_numbers else "predicted set holds the true class"
        rows = "new rows" if claim.label is None else f"the new rows of class {claim.label!r}"
        return f"the {held} for at least {at_least(claim.bound)} of {rows}{within}"
    return f"the {subject(claim)} is {stated(claim)}{within}"


def subject(claim: Claim) -> str:
    """What it bounds, by the name that people report: recall, and not the share that is missed."""
    if not claim.metric.complement:
        return claim.subject
    name = claim.metric.complement.format(label=claim.label)
    return name if claim.subgroup is None else f"{name} where {subgroup_name(claim.subgroup)}"


def stated(claim: Claim) -> str:
    """Its bound on that `subject`, such as "at least 80.00%"."""
    if (grading := claim.grading) is not None:
        higher = not grading.lower_is_better
        return limit(claim.reported(claim.bound), higher_is_better=higher, as_percent=grading.as_percent)
    if claim.metric.complement:
        return f"at least {at_least(claim.bound)}"
    return f"at most {claim.metric.spell(claim.bound)}"


def whole_promise(c: "Certificate", claim: Claim, who: str = "`predict`") -> str:
    """The same for the first claim of a requirement or a coverage, with the others of its section."""
    others = c.section(claim.section)[1:] if claim.section in SEARCHED else []
    if not others or any(each.bound != claim.bound for each in others):
        return promise(claim, who)
    if others[0].subgroup:
        return f"{promise(claim, who)}, and likewise in each subgroup (rare or undeclared values are left out)"
    return f"{promise(claim, who)}, and likewise for every other class"


def metric_promise(metric: MetricBound) -> str:
    first = metric.claims[0]
    within = f", on average over new {first.noun}s" if first.grouped else ""
    return f"the {metric.subject} is {metric.stated}{within}"


def class_mix(c: "Certificate") -> list[str]:
    """The mix of classes that the claims assume, and which of them would change with another."""
    if len(c.class_mix) < 2:
        return []
    rarest = sorted(c.class_mix, key=lambda each: each[1])
    shown = rarest[:1] if len(rarest) == 2 else rarest[:_MOST_SHARES]
    mix = ", ".join(f"{100 * part:.3g}% of class {label!r}" for label, part in shown)
    if len(rarest) > _MOST_SHARES:
        mix += " and so on"
    free = "Recall and specificity hold" if len(rarest) == 2 else "Recall holds"
    if c.basis.prevalence:
        return [f"This assumes the given class mix: {mix}. {free} for any mix."]
    rows = "these rows" if c.basis.max_weight is None else "these rows, weighted"
    return [f"This assumes the class mix of {rows}: {mix}. {free} for any mix."]


def sampling(c: "Certificate") -> list[str]:
    """What a reader must know of a sample that is not plain, or of grades."""
    said, grading = [], c.main_claim.grading
    if grading is not None:
        best = "lower" if grading.lower_is_better else "higher"
        said.append(f"Grades run from {grading.low:g} to {grading.high:g}, and {best} is better.")
    if c.basis.judged:
        said.append(f"A judge's grades on {c.basis.judged:,} more rows sharpen the bound, whatever the judge's faults.")
    elif grading is not None:
        said.append("The bound takes the grades for true. If a judge gave them, add a few true ones with --judge.")
    if c.basis.max_weight is not None:
        said.append("Each row counts by its sampling weight.")
    if c.basis.sequential:
        said.append("You may add rows and certify again as often as you like, and stop at any time.")
    return said


def what_it_is(c: "Certificate") -> list[str]:
    return [f"The model is {c.description}."] if c.description else []


def findings(c: "Certificate") -> list[str]:
    """What a certificate says beside its claims."""
    compared = jointly(c.comparisons, c.delta) if len(c.comparisons) > 1 else c.comparison
    said = [*(str(each) for each in (c.prediction_rule, compared) if each), *sampling(c)]
    if isinstance(run := c.main_claim.evidence, Compression):
        said.append(run.rows_held)
    if c.no_class:
        said.append(f"Answers that are no class count as wrong. There were {c.no_class:,}.")
    if c.target_unit == DAYS:
        said.append("Durations are counted in days, and a cell such as 12:30 is read as hours and minutes.")
    if c.coverage is None:
        return said
    cutoff, size = c.coverage.cutoffs[0], number(c.coverage.size)
    if not c.main_claim.of_numbers:
        return [*said, f"{c.set_rule} That was {size} classes on average."]
    widths = f"The intervals were {with_unit(size, c.target_unit)} wide on average."
    if math.isclose(c.coverage.size, 2 * cutoff):
        widths += f" Each reaches {with_unit(number(cutoff, ROUND_CEILING), c.target_unit)} to either side."
    return [*said, widths]


def trade_off_warning(c: "Certificate") -> str | None:
    if any(claim.bound > _HIGH_TRADE_OFF for claim in c.section(TRADE_OFF)):
        return "That trade-off is very poor. A milder requirement or better columns would improve it."
    return None


def stated_above(c: "Certificate", claim: Claim) -> str | None:
    """The bound from the requirement or its trade-off, if a claim of the table of classes is on the same rate."""
    if claim.section != CLASSES:
        return None
    for section, name in SECTION_NAMES.items():
        for headline in c.section(section):
            same = (headline.risk, headline.label) == (claim.risk, claim.label)
            # Of two classes, a false alarm of one is a miss of the other.
            mirrored = (headline.risk, claim.risk) == (FALSE_ALARM.name, MISS.name) and headline.label != claim.label
            if same or (mirrored and _has_two_classes(c)):
                return f"{stated(headline)} (the {name})"
    return None


def _has_two_classes(c: "Certificate") -> bool:
    return len({claim.label for claim in c.section(CLASSES)}) == 2


def sentences(c: "Certificate") -> list[str]:
    """The deployed predictor comes first, and of its claims any requirement."""
    sure, deployed, gibbs, lines = f"With {confidence(c.delta)} confidence", c.prediction_claim, c.gibbs_claim, []
    # A user's own module has a `predict` too, which is another predictor than its one drawn network.
    who = "the model" if c.rule == GIVEN else "the network" if c.run and c.rule == NETWORK else "`predict`"
    for required, trade_off in zip(c.section(REQUIRED), c.section(TRADE_OFF), strict=False):
        lines.append(f"{sure}, {whole_promise(c, required, who)}.")
        lines.append(f"The trade-off, {sure.lower()}: {promise(trade_off, who)}. That is {trade_off.working}.")
        lines += filter(None, (trade_off_warning(c), c.threshold_rule, f"The first bound is {required.working}."))
    for claim in c.section(COVERAGE)[:1]:
        lines.append(f"{sure}, {whole_promise(c, claim)}. That is {claim.working}.")
    for section in (section for section in SEARCHED if len(c.section(section)) > 1):
        lines.append(
            f"The other claims of the {SECTION_NAMES.get(section, section)}, which hold together with the first:"
        )
        lines += [f"  The {subject(k)}: {stated(k)} ({measured(k)})." for k in c.section(section)[1:]]
    if deployed is not None and deployed.is_overall:
        lines.append(f"{sure}, {promise(deployed, who)}.")
        if not c.held_out:
            runs = "`predict` runs" if who == "`predict`" else "It is"
            lines.append(f"{runs} {PREDICTORS[deployed.predictor]}.")
        lines.append(f"Its bound is {deployed.working}.")
    of_gibbs = (
        gibbs and f"the Gibbs risk, of {PREDICTORS[GIBBS]}, is at most {percent(c.gibbs_bound)}: {gibbs.working}."
    )
    if deployed is None:
        lines.append(f"{sure}, {of_gibbs}")
    lines += [f"{sure}, {promise(claim, who)}. That is {claim.working}." for claim in c.further_claims]
    lines += [f"{sure}, {metric_promise(each)}. That is {each.working}." for each in c.metrics]
    lines += [*what_it_is(c), *c.remarks]
    lines += [f"  {each}" for each in c.comparisons if len(c.comparisons) > 1]
    lines += class_mix(c)
    if c.weak:
        lines.append(weakness(c.baseline_risk, c.main_claim.unit))
    elif deployed is not None and deployed.bound >= c.baseline_risk and deployed.of_classes and not c.promises:
        lines.append(
            f"The bound on {who} is no better than always guessing the commonest class, which errs on "
            f"{percent(c.baseline_risk)} of {these_rows(c.main_claim.unit)}."
        )
    for section in TABLES:
        if rows := table_rows(c, section):
            lines.append(f"{sure}, all of these hold together, by {'class' if section == CLASSES else 'subgroup'}:")
            lines += _table_lines(c, rows, section, who)
    each = "Each bound or table" if c.section(CLASSES) else "Each bound"
    lines.append(f"{each} holds on its own, assuming that {'; '.join(c.assumptions)}.")
    if deployed is not None and gibbs is not None:
        other = "" if c.rule in POSTERIOR_RULES else " That is another predictor than `predict`"
        if other:
            other += ", and has no threshold." if c.section(REQUIRED) else "."
        if c.basis.prevalence:
            other += " It is for the rows' own class mix."
        lines.append(f"For researchers: {of_gibbs}{other}")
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
    if claim.grading is not None:
        return claim.metric.title
    if claim.section == SUBGROUPS:
        overall = claim.wrong.capitalize() if claim.of_numbers else "Error"
        return overall if claim.label is None else claim.metric.title.format(label=claim.label)
    return claim.metric.heading


def measured(claim: Claim) -> str:
    """What was measured of its `subject`: a count, or a mean."""
    flipped, mean = bool(claim.metric.complement), claim.empirical or 0.0
    if claim.is_a_count:
        errors = getattr(claim.evidence, "errors", 0)
        return f"{claim.n - errors if flipped else errors:,} of {claim.n:,}"
    figure = f"{1 - mean if flipped else mean:.2%}" if claim.metric.binary or flipped else number(mean)
    if claim.grading is not None:
        figure = amount(claim.reported(mean), claim.grading.as_percent)
    return f"{figure if claim.n else 'nothing'} over {counted(claim.n, claim.counted_noun)}"


def _table_lines(c: "Certificate", rows: dict[str, list[Claim]], section: str, who: str) -> list[str]:
    shares = {share(claim.delta) for row in rows.values() for claim in row}

    def cell(claim: Claim) -> str:
        name, own = column_name(claim), f", δ = {share(claim.delta)}" if len(shares) > 1 else ""
        bound = stated_above(c, claim) or f"{stated(claim)} ({measured(claim)}{own})"
        return f"{name[:1].lower()}{name[1:]} {bound}"

    shown = list(rows)
    if section == CLASSES and len(rows) > _MOST_CLASS_LINES:
        shown = sorted(rows, key=lambda name: -rows[name][0].bound)[:_MOST_CLASS_LINES]
    lines = [f"  {name}: {'; '.join(map(cell, rows[name][: 1 + _MOST_CLASS_LINES]))}." for name in shown]
    first = rows[shown[0]][0]
    hidden = len(shown) < len(rows) or len(rows[shown[0]]) > 1 + _MOST_CLASS_LINES
    more = " The other classes are in `claims` and in the report." if hidden else ""
    at = "its own share of δ" if len(shares) > 1 else f"δ = {share(first.delta)}"
    theorems = {claim.theorem for claim in (*c.section(section), c.prediction_claim) if claim}
    by = f"the same theorem as the bound on {who}" if len(theorems) == 1 else "the theorem that its claim names"
    return [*lines, f"  Each is by {by}, at {at}.{more}"]
