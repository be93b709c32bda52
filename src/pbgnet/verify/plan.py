"""Whether the saved plan of claims is sound: its shares fit within δ, and it pays for all that the bound rows chose.

A plan may have any further metrics, so a file still verifies when a later release adds some.
"""

from collections import Counter, defaultdict
from fractions import Fraction
from typing import Any

from pbgnet.claims.certificate import Certificate
from pbgnet.claims.claim import Claim
from pbgnet.claims.plan import CLASSES, COVERAGE, REPORTED, REQUIRED, SUBGROUPS, TRADE_OFF, Question
from pbgnet.model.model import Model
from pbgnet.verify.metrics import TWINS
from pbgnet.verify.verdict import Check, compare

_FIXED = "A table's claims are fixed beforehand, and none may be added or left out."


def place(each: Claim | Question) -> tuple[Any, ...]:
    return each.risk, each.label, each.subgroup, each.section, each.reported_as


def check_plan(model: Model, c: Certificate) -> list[Check]:
    questions = model.plan.questions if model.plan else ()
    # Another predictor has its overall error alone, and so has a posterior's own rule.
    own = [claim for claim in c.claims if not claim.is_overall or (questions and claim.predictor == c.rule)]
    planned = Counter(map(place, questions))
    made = Counter(place(claim) if claim.predictor == c.rule else None for claim in own)
    checks = [Check("further claims", made.total(), planned.total(), made == planned, note=_FIXED)]
    if model.plan is None:
        return checks
    sections = defaultdict(list)
    for question in questions:
        sections[question.section].append(question)
    unpaid = [place(each) for each in questions if each.thresholds < _thresholds_due(each, model)]
    strays = [each for each in sections[""] if each.subgroup or each.label is not None]
    return [
        *checks,
        compare("the plan's delta", model.plan.delta, c.delta, note="Every claim must have the plan's delta."),
        *(_fits_within_delta(name, sections[name]) for name in (CLASSES, SUBGROUPS, TRADE_OFF)),
        _fits_within_delta(COVERAGE, [each for each in sections[COVERAGE] if each.label is not None]),
        compare("claims that do not pay for the threshold", len(unpaid), 0, note="The bound rows chose it."),
        compare("claims outside their table", len(strays), 0, note="The best of several must pay for the others."),
        *_check_tables(model, sections),
        *_check_metrics(model, sections[REPORTED]),
        *_check_searches(model, sections),
    ]


def _fits_within_delta(name: str, questions: list[Question]) -> Check:
    spent = sum(Fraction(1, question.table) for question in questions)
    return Check(f"shares of the {name}", float(spent), "at most 1", spent <= 1, note="They add up to more than delta.")


def _thresholds_due(question: Question, model: Model) -> int:
    """At how many thresholds the claim must hold at once."""
    wanted, deployed = model.requirement, model.predictor
    if wanted is None or deployed is None or question.section == COVERAGE or TWINS[question.risk].of_scores:
        return 1
    if question.section == REQUIRED:
        return len(wanted.starts)
    if wanted.label is None:  # a threshold for answering leaves `predict` as it is
        return len(wanted.thresholds) if TWINS[question.risk].abstentions else 1
    # One class's rows alone choose a threshold for its recall, and the other classes' rows are independent of them.
    of_other_classes = (question.risk, question.label == wanted.label) in (("false_alarm", True), ("miss", False))
    basis: Any = model.certificate and model.certificate.basis
    plain = not (model.fit.groups or basis.sequential or basis.max_weight)
    free = wanted.risk == "miss" and deployed.draw is None and plain and of_other_classes
    return 1 if free else len(wanted.thresholds)


def _check_tables(model: Model, sections: dict[Any, list[Question]]) -> list[Check]:
    """A table has each of its metrics for every class or subgroup, at equal shares, so no row's results shaped it."""
    labels, by_class, by_subgroup = model.schema.classes.values, sections[CLASSES], sections[SUBGROUPS]
    subgroups = [subgroup for each in model.fit.breakdowns for subgroup in each.subgroups]
    wanted, drawn = model.requirement, model.predictor is not None and model.predictor.draw is not None
    # Every release since 0.2 plans these, so none of them can have been dropped for a poor result.
    least = set() if model.picks or model.legacy.without_tables else {"miss"} if drawn else {"miss", "false_discovery"}
    of_classes = {(risk, label, None, CLASSES, None) for risk in least | {k.risk for k in by_class} for label in labels}
    kinds = {(each.risk, each.label) for each in by_subgroup}
    kinds |= {("miss", label) for label in labels if not (wanted and wanted.in_subgroups and label == wanted.label)}
    if subgroups and (labels or not model.predictor or model.predictor.tolerance or not model.schema.number):
        kinds.add(("grade" if model.schema.grading else "error", None))
    of_subgroups = {(*kind, subgroup, SUBGROUPS, None) for kind in kinds for subgroup in subgroups}
    whole = sorted(map(repr, of_classes | of_subgroups)) == sorted(repr(place(k)) for k in by_class + by_subgroup)
    shares = {(each.subgroup and each.subgroup[0], each.table) for each in by_class + by_subgroup}
    equal = len(shares) == len({column for column, _ in shares})
    return [
        Check("planned tables", len(by_class + by_subgroup), len(of_classes | of_subgroups), whole, note=_FIXED),
        Check("equal shares in a table", None, None, equal, note="No class or subgroup may be favoured."),
    ]


def _check_metrics(model: Model, questions: list[Question]) -> list[Check]:
    """Each reported metric has just the claims that it follows from, and those divide δ."""
    labels, basis, checks = model.schema.classes.values, model.certificate and model.certificate.basis, []
    per_group = bool(model.fit.groups) and not (basis and basis.prevalence)
    f1, brier = "group_f1" if per_group else "jaccard", "brier" if len(labels) == 2 else "brier_sum"
    of_one = {"precision": "false_discovery", "recall": "miss", "specificity": "false_alarm", "npv": "false_omission"}
    of_one |= {"f1": f1, "roc_auc": "misordered"}
    of_each = {
        "f1_macro": f1,
        "precision_macro": "false_discovery",
        "balanced_accuracy": "miss",
        "roc_auc": "misordered",
    }
    of_all = {"accuracy": "error", "brier_score": brier, "balanced_accuracy": "balanced_error"}
    of_all |= {f"top_{k}_accuracy": f"outside_top_{k}" for k in range(1, len(labels))}
    for key in dict.fromkeys(str(each.reported_as) for each in questions):
        own, name = [each for each in questions if each.reported_as == key], key.partition(":")[0]
        allowed = [[(of_all.get(name), None)], [(of_each.get(name), label) for label in labels]]
        allowed += [[(of_one.get(name), label)] for label in labels]
        fits = [(k.risk, k.label) for k in own] in allowed and not any(k.subgroup for k in own)
        checks.append(Check(f"claims of the metric {key!a}", None, None, fits, note="It does not follow from those."))
        checks.append(_fits_within_delta(f"metric {key!a}", own))
    return checks


def _check_searches(model: Model, sections: dict[Any, list[Question]]) -> list[Check]:
    """A threshold or a cutoff must have been tested wherever its claim is said to hold."""
    wanted, coverage = model.requirement, model.predictor and model.predictor.coverage
    named = [subgroup for each in model.fit.breakdowns for subgroup in each.subgroups if subgroup[1] is not None]
    due: list[Any] = []
    if wanted is not None:
        due += [(wanted.risk, wanted.label, each, REQUIRED) for each in [None, *(named if wanted.in_subgroups else ())]]
        due.append((wanted.trade_off, wanted.label, None, TRADE_OFF))
    if coverage and coverage.for_each == "class":
        due += [("uncovered", label, None, COVERAGE) for label in model.schema.classes.values]
    elif coverage:
        due += [("uncovered", None, each, COVERAGE) for each in [None, *(named if coverage.for_each else ())]]
    tests = [place(each)[:-1] for name in (REQUIRED, TRADE_OFF, COVERAGE) for each in sections[name]]
    return [Check("planned tests", len(tests), len(due), Counter(tests) == Counter(due), note=_FIXED)]
