"""A certificate for someone who has ten seconds: one sentence, one small table and one line of assumptions."""

from html import escape
from typing import TYPE_CHECKING, NamedTuple

from pbgnet.claims.basis import Basis
from pbgnet.claims.claim import Claim
from pbgnet.claims.evidence import Compression, Counted, Drawn
from pbgnet.claims.metrics import ERROR, GRADE, MISS
from pbgnet.claims.plan import CLASSES, COVERAGE, REQUIRED, SECTION_NAMES, SUBGROUPS, TRADE_OFF
from pbgnet.claims.predictors import GIBBS, POSTERIOR_RULES, VOTE
from pbgnet.claims.reported import find
from pbgnet.claims.sentences import (
    class_mix,
    findings,
    measured,
    new_rows,
    stated,
    stated_above,
    trade_off_warning,
    what_it_is,
    whole_promise,
)
from pbgnet.claims.wording import confidence, percent, subgroup_name, weakness

if TYPE_CHECKING:
    from pbgnet.claims.certificate import Certificate

_MOST_LINES = 6  # of classes, and of subgroups
_HEADINGS = ("", "measured", "bound")


class Summary(NamedTuple):
    headline: str
    table: list[tuple[str, str, str]]
    notes: list[str]

    def __str__(self) -> str:
        rows = [_HEADINGS, *self.table]
        name, found, bound = (max(map(len, column)) for column in zip(*rows, strict=True))
        lines = [f"{row[0]:{name}}   {row[1]:>{found}}   {row[2]:>{bound}}" for row in rows]
        return "\n".join([self.headline, "", *lines, "", *self.notes, "For the theorems, use --details or .details()."])

    def as_html(self) -> str:
        head = "".join(f"<th>{each}</th>" for each in _HEADINGS)
        body = "".join(f"<tr>{''.join(f'<td>{escape(cell)}</td>' for cell in row)}</tr>" for row in self.table)
        notes = escape(" ".join([*self.notes, "For the theorems, use .details()."]))
        table = f"<table><tr>{head}</tr>{body}</table>"
        return f"<div><p><strong>{escape(self.headline)}</strong></p>{table}<p>{notes}</p></div>"


def headline(c: "Certificate") -> str:
    """Any requirement or coverage; else the Gibbs bound, if the posterior is deployed; else the bound on the error."""
    sure, claim = f"With {confidence(c.delta)} confidence", next(iter(c.promises), c.prediction_claim)
    if claim is None or c.rule in POSTERIOR_RULES:
        return (
            f"{sure}, this model's networks are wrong on at most {percent(c.gibbs_bound)} of "
            f"{new_rows(c.main_claim)}. That PAC-Bayes bound is for a network picked at random."
        )
    return f"{sure}, {whole_promise(c, claim, 'this model')}."


def summarise(c: "Certificate") -> Summary:
    own, notes = c.prediction_claim, [*what_it_is(c), trade_off_warning(c), c.threshold_rule, *findings(c)]
    if own is None or c.rule in POSTERIOR_RULES:
        table = [("A network picked at random", _measured(c.gibbs_claim), stated(c.gibbs_claim))]
        if own is not None:
            table.append(("Their vote, which predict gives", "", stated(own)))
        if c.rule == VOTE:
            notes.append("The vote is random, and its figure is an average.")
    else:
        table, left_out = _table(c, own)
        notes += left_out
        if isinstance(own.evidence, Drawn):
            notes.append("The same rows trained and certified it.")
        if isinstance(own.evidence, Compression):
            notes.insert(0, f"It learned from {own.evidence.picked:,} of these rows, which all count as wrong.")
    if len(table) > 1:
        notes.append(f"Each line holds with {confidence(c.delta)} confidence on its own.")
    if c.main_claim.fresh is not None:
        notes.append("Some rows are copies. The bounds take the distinct rows for independent draws.")
    if c.weak:
        notes.append(weakness(c.baseline_risk, c.main_claim.unit))
    if any(each.label is None and find(each.name)[0].over == "classes" for each in c.metrics):
        notes.append("A mean over the classes leaves out any class that these rows lack.")
    notes += class_mix(c)
    notes.append(assumed(c.basis, c.main_claim.noun, c.checked))
    return Summary(headline(c), table, [note for note in dict.fromkeys(notes) if note])


def _table(c: "Certificate", own: Claim) -> tuple[list[tuple[str, str, str]], list[str]]:
    """Its lines, and a note wherever only the worst classes or subgroups have one."""
    asked = [c.section(each) for each in (REQUIRED, TRADE_OFF, COVERAGE)]
    overall = [[claim] for claim in (own, *c.further_claims) if not claim.section]
    listed = [each.claims[0].question for each in c.metrics if len(each.claims) == 1]
    recalls = [
        k for k in c.section(CLASSES) if k.risk == MISS.name and not (stated_above(c, k) or k.question in listed)
    ]
    subgroups = [k for k in c.section(SUBGROUPS) if k.risk in (ERROR.name, GRADE.name) and k.n]
    table, notes = [], []
    for claims in (*asked, *overall, recalls, subgroups):
        if claims is recalls:
            table += [(k.subject[:1].upper() + k.subject[1:], k.as_measured, k.stated) for k in c.metrics]
        worst = sorted(claims, key=lambda claim: (-claim.bound, -(claim.empirical or 0)))[:_MOST_LINES]
        table += [_row(claim) for claim in claims if claim in worst]
        if len(claims) > len(worst):
            kind = "subgroups" if claims[-1].subgroup else "classes"
            notes.append(f"These are the worst {len(worst)} of {len(claims):,} {kind}.")
    return table + [each.as_row() for each in c.comparisons if len(c.comparisons) > 1], notes


def _row(claim: Claim) -> tuple[str, str, str]:
    name = claim.metric.title.format(label=claim.label)
    if claim.risk == ERROR.name and (claim.subgroup or claim.of_numbers):
        name = claim.wrong.capitalize()
    if claim.section == COVERAGE and claim.label is not None:
        name += f" in class {claim.label!r}"
    if claim.subgroup is not None:
        name += f" where {subgroup_name(claim.subgroup)}"
    if isinstance(claim.evidence, Compression):
        name = "Picked or wrong"
    if claim.section in SECTION_NAMES:
        name += f" ({SECTION_NAMES[claim.section]})"
    return name, _measured(claim), stated(claim)


def _measured(claim: Claim) -> str:
    if isinstance(claim.evidence, Counted) or claim.grouped:
        return measured(claim)
    assert claim.predictor == GIBBS
    return f"{claim.empirical or 0:.2%} of {claim.n:,}"


def assumed(basis: Basis, noun: str, checked: bool = False) -> str:
    """The main assumptions. A `checked` model was certified on new rows, after its fit."""
    units = f"{noun}s"
    word = ", which is the user's word (--independent)" if basis.independent else ""
    line = f"This assumes independent {units}{word}, and new {units} like these."
    if basis.period is not None:
        line = (
            f"This assumes that the stretches of time (runs) from {basis.period} are independent{word}, "
            "and that later ones are like them. Renew it with `pbgnet check`."
        )
    line += " It also assumes that nothing was selected or tuned on these rows."
    line += "".join(f" It assumes that {each}." for each in basis.of_sampling())
    if basis.pretrained_on == "other data" or (checked and not basis.recognises_rows):
        line += " That the model never saw these rows is the user's word."
    return line
