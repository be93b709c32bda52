"""A certificate for someone who has ten seconds: one sentence, one small table and one line of assumptions."""

from html import escape
from typing import TYPE_CHECKING, NamedTuple

from pbgnet.claims.basis import Basis
from pbgnet.claims.claim import Claim
from pbgnet.claims.evidence import Compression, Counted, Drawn
from pbgnet.claims.predictors import GIBBS, POSTERIOR_RULES, VOTE
from pbgnet.claims.questions import CLASSES, COVERAGE, PRICE, SUBGROUPS, TARGET
from pbgnet.claims.risks import ERROR, MISS
from pbgnet.claims.sentences import (
    findings,
    measured,
    new_rows,
    price_warning,
    stated_above,
    whole_promise,
)
from pbgnet.claims.wording import confidence, percent, subgroup_name, weakness

if TYPE_CHECKING:
    from pbgnet.claims.certificate import Certificate

_MOST_LINES = 6  # of classes, and of subgroups
_HEADINGS = ("", "measured", "at most")
_NAMES = {
    "error": "Wrong overall",
    "miss": "Class {} missed",
    "false_discovery": "Wrongly called {}",
    "false_alarm": "False alarms for {}",
    "answered_error": "Answered wrongly",
    "abstention": "Not answered",
    "uncovered": "Not covered",
}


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
    """Any target or coverage; else the PAC-Bayes bound, if the posterior is deployed; else the bound on the error."""
    sure, claim = f"With {confidence(c.delta)} confidence", next(iter(c.promises), c.prediction_claim)
    if claim is None or c.rule in POSTERIOR_RULES:
        return (
            f"{sure}, this model's networks are wrong on at most {percent(c.bound)} of {new_rows(c.main_claim)}. "
            "That PAC-Bayes bound is for a network picked at random."
        )
    return f"{sure}, {whole_promise(c, claim, 'this model')}."


def summarise(c: "Certificate") -> Summary:
    own, notes = c.prediction_claim, [price_warning(c), c.threshold_rule, *findings(c)]
    if own is None or c.rule in POSTERIOR_RULES:
        table = [("A network picked at random", _measured(c.gibbs_claim), percent(c.bound))]
        table += [("Their vote, which predict gives", "", percent(own.bound))] if own else []
        notes.append("The vote is random, and its figure is an average." * (c.rule == VOTE))
    else:
        misses = [k for k in c.section(CLASSES) if k.risk == MISS.name and not stated_above(c, k)]
        subgroups = [k for k in c.section(SUBGROUPS) if k.risk == ERROR.name and k.n]
        table, asked = [], [c.section(each) for each in (TARGET, PRICE, COVERAGE)]
        for claims in (*asked, [own] * own.is_overall, misses, subgroups):
            worst = sorted(claims, key=lambda claim: (-claim.bound, -(claim.empirical or 0)))[:_MOST_LINES]
            table += [_row(claim) for claim in claims if claim in worst]
            if len(claims) > len(worst):
                kind = "subgroups" if claims[-1].subgroup else "classes"
                notes.append(f"These are the worst {len(worst)} of {len(claims):,} {kind}.")
        notes.append("The same rows trained and certified it." * isinstance(own.evidence, Drawn))
        if isinstance(own.evidence, Compression):
            notes.insert(0, f"It learned from {own.evidence.picked:,} of these rows, which all count as wrong.")
    notes.append(f"Each line holds with {confidence(c.delta)} confidence on its own." * (len(table) > 1))
    notes.append(
        "Some rows are copies. The bounds take the distinct rows for independent draws."
        * (c.main_claim.fresh is not None)
    )
    notes += [
        weakness(c.baseline_risk, c.main_claim.unit) * c.weak,
        assumed(c.basis, c.main_claim.noun, c.checked),
    ]
    return Summary(headline(c), table, [note for note in dict.fromkeys(notes) if note])


def _row(claim: Claim) -> tuple[str, str, str]:
    name = _NAMES[claim.risk].format(repr(claim.label))
    if claim.risk == ERROR.name and (claim.subgroup or claim.of_numbers):
        name = claim.wrong.capitalize()
    if claim.section == COVERAGE and claim.label is not None:
        name += f" in class {claim.label!r}"
    if claim.subgroup is not None:
        name += f" where {subgroup_name(claim.subgroup)}"
    if isinstance(claim.evidence, Compression):
        name = "Picked or wrong"
    return name + f" ({claim.section})" * (claim.section in (TARGET, PRICE)), _measured(claim), percent(claim.bound)


def _measured(claim: Claim) -> str:
    if isinstance(claim.evidence, Counted) or claim.grouped:
        return measured(claim)
    assert claim.predictor == GIBBS
    return f"{claim.empirical or 0:.2%} of {claim.n:,}"


def assumed(basis: Basis, noun: str, checked: bool = False) -> str:
    """The main assumptions. A `checked` model was certified on new rows, after its fit."""
    units = f"{noun}s"
    word = ", which is the user's word (--independent)" * basis.independent
    line = f"This assumes independent {units}{word}, and new {units} like these."
    if basis.period is not None:
        line = (
            f"This assumes that the stretches of time (runs) from {basis.period} are independent{word}, "
            "and that later ones are like them. Renew it with `pbgnet check`."
        )
    line += " It also assumes that nothing was selected or tuned on these rows."
    if basis.pretrained_on == "other data" or (checked and not basis.recognises_rows):
        line += " That the model never saw these rows is the user's word."
    return line
