"""The one path from a predictor's outputs to its claims.

pbgnet's own fits, a user's estimator, a file of predictions and `check` all end in `certify`. It knows no model.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import pandas as pd

from pbgnet.certify.counting import Evaluation, Truth
from pbgnet.certify.coverage import search_cutoffs, with_coverage
from pbgnet.certify.curves import estimate_curves
from pbgnet.certify.decisions import Outputs
from pbgnet.certify.theorems import Theorem, holdout_claim
from pbgnet.certify.thresholds import search_threshold
from pbgnet.claims.claim import Claim
from pbgnet.claims.curves import Curves
from pbgnet.claims.design import Design
from pbgnet.claims.metrics import ERROR, confusion
from pbgnet.claims.plan import COVERAGE, REQUIRED, Plan, Question, Tally
from pbgnet.claims.rule import DecisionRule
from pbgnet.claims.wording import complement


class Certified(NamedTuple):
    """The `claims` that a `plan` asked for, and the `rule` that they hold for.

    Attributes:
        confusion: (true class, predicted class, rows), for each pair that occurs.
        baseline_risk: The error of always guessing the commonest class.
        curves: Estimates for a report, if the predictor has scores.
    """

    plan: Plan
    rule: DecisionRule
    claims: tuple[Claim, ...]
    confusion: tuple[tuple[int, int, int], ...]
    baseline_risk: float
    curves: Curves | None


def certify(plan: Plan, outputs: Outputs, truth: Truth, design: Design, theorem: Theorem | None = None) -> Certified:
    """Search for any threshold and cutoffs that the plan asks for, and then make each of its claims.

    The default `theorem` is for a predictor that never saw these rows.

    Raises:
        TargetError: If the rows cannot show the plan's requirement or coverage.
    """
    theorem = theorem or partial(holdout_claim, plan.predictor, delta=plan.delta, priors=plan.candidates)
    rows, rule, levels = Evaluation(outputs, truth, design, plan.prevalence), plan.rule, {}
    if plan.requirement is not None:
        rule = replace(rule, threshold_search=search_threshold(plan, plan.requirement, rows, theorem))
        levels[REQUIRED] = plan.requirement.level
    if plan.coverage is not None:
        rule = replace(rule, coverage=search_cutoffs(plan, plan.coverage, rows, theorem))
        levels[COVERAGE] = complement(plan.coverage.level)

    def claim(tally: Tally) -> Claim:
        made = theorem(tally)
        # A search keeps a test for passing, so only the level that was asked for is proved.
        bound = levels.get(made.section, made.bound)
        tolerance = rule.tolerance if made.risk == ERROR.name else None
        return replace(made, bound=bound, of_numbers=truth.of_numbers, tolerance=tolerance, grading=truth.grading)

    claims = tuple(map(claim, measure(plan.questions, rule, rows)))
    cells = confusion(truth.values, rows.outcomes(rule).predicted) if truth.labels else ()
    baseline = 1.0 if truth.of_numbers or truth.grading else design.baseline_risk(pd.factorize(truth.values)[0])
    if plan.prevalence:
        baseline = 1 - max(share for _, share in plan.prevalence)
    return Certified(plan, rule, claims, cells, baseline, estimate_curves(rows, rule.log_odds_scale))


def measure(questions: Sequence[Question], rule: DecisionRule, rows: Evaluation) -> list[Tally]:
    """Each question's tally, under a rule that is settled."""
    of_scores = [question for question in questions if question.metric.reads_scores]
    others = [question for question in questions if not question.metric.reads_scores]
    outcomes = with_coverage(rows.outcomes(rule, with_scores=bool(of_scores)), rule, rows)
    tallies = dict(zip(of_scores, rows.tallies(of_scores, outcomes), strict=True))
    if rows.can_merge:
        marks = outcomes.unsure, outcomes.abstains, outcomes.may_abstain, outcomes.covered, outcomes.surely_covered
        rows, kept = rows.merged(outcomes.predicted, *marks)
        outcomes = replace(outcomes, scores=None, score_error=None).take(kept)
    tallies |= dict(zip(others, rows.tallies(others, outcomes), strict=True))
    return [tallies[question] for question in questions]
