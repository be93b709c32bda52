"""A threshold or a cutoff as a rule on the scores that a user sees. Whoever deploys it gets what was certified."""

import math
import operator
from collections.abc import Callable, Sequence

from scipy.special import expit, logit

from pbgnet.certify.decisions import Threshold
from pbgnet.claims.metrics import Label
from pbgnet.predictors.prediction_columns import ROUNDING_ERROR, PredictionColumns
from pbgnet.tables.schema import Schema

# Our own models apply their threshold themselves, so it is printed with fewer digits.
_OWN_SLACK = 1e-3
_BEYOND_ANY_SCORE = 700
# A probability of zero counts as 10⁻³⁰⁰, whose −ln is 691. A cutoff near that lets every class into a set.
_SURPRISE_OF_ZERO = 600
_MOST_LISTED_CLASSES = 12


def describe_threshold(
    threshold: Threshold, labels: Sequence[Label], given: PredictionColumns | None
) -> tuple[float, str]:
    """Its value, and the sentence that says what to do with it."""
    lead, label, slack = threshold.lead, threshold.label, ROUNDING_ERROR if given else _OWN_SLACK
    does, whose = ("answers", "its best class's") if label is None else (f"says {labels[label]!r}", "that class's")
    probabilities, one_column = given is None or given.probabilities, given is not None and len(given.scores) == 1
    if given and one_column and label is not None:
        value, rule = _column_rule(given, label, lead, lead - slack, lead + slack)
        return value, f"The model {does} whenever {rule}."
    score: Callable[[float], float]
    if not probabilities:
        score, rule = float, f"{whose} score is more than {{}} above every other's"
        rule = "its score, without the sign, is above {}" if one_column else rule
    elif len(labels) > 2:
        score, rule = _ratio, f"{whose} score is above {{}} times every other's"
    elif given and one_column and given.percent:
        score, rule = _percentage, f"{whose} score is above {{}}%"
    else:
        score, rule = _probability, f"{whose} score is above {{}}"
        if given and not one_column:
            rule += ", as a share of both classes' scores"
    value = _shortest(score, lead, lead - slack, lead + slack)
    return value, f"The model {does} whenever {rule.format(repr(value))}."


def describe_sets(cutoffs: Sequence[float], labels: Sequence[Label], given: PredictionColumns | None) -> str:
    """Which classes a set holds. Each figure is rounded so that the sets can only grow."""
    slack = ROUNDING_ERROR if given else _OWN_SLACK
    if given and len(given.scores) == 1:
        rules = []
        for label, cutoff in enumerate(cutoffs if len(cutoffs) == 2 else [cutoffs[0]] * 2):
            # The log-odds at which −ln(probability) is the cutoff.
            lead = -cutoff - math.log(-math.expm1(-max(cutoff, math.ulp(0))))
            if given.probabilities and cutoff > _SURPRISE_OF_ZERO:
                lead = -math.inf
            rules.append(f"{labels[label]!r} whenever {_column_rule(given, label, lead, lead - slack, lead)[1]}")
        return f"A set holds {rules[0]}, and {rules[1]}."

    def probability(cutoff: float) -> float:
        return 0.0 if cutoff > _SURPRISE_OF_ZERO else math.exp(-cutoff)

    score: Callable[[float], float] = probability
    if given is None:
        name = "probability"
    elif given.probabilities:
        name = "share of the row's scores"
    else:
        name, score = "score, after a log-softmax over the row's scores,", operator.neg
    least = [repr(_shortest(score, each, each, each + slack * min(1, each))).removesuffix(".0") for each in cutoffs]
    if len(cutoffs) > 1:
        least = [f"{value} for {label!r}" for value, label in zip(least, labels, strict=True)]
    if given is None and len(least) > _MOST_LISTED_CLASSES:  # a model from outside needs them all, to be deployed
        least = [*least[:_MOST_LISTED_CLASSES], "and so on"]
    return f"A set holds each class whose {name} is at least {', '.join(least)}."


def describe_predictions(given: PredictionColumns, schema: Schema, threshold: Threshold | None) -> str | None:
    """What counts as a table's prediction, unless that is plainly its column of predictions."""
    if schema.open_answers:
        return (
            "The labels are too varied to be classes. An answer is right only if it is the label, apart from case, "
            "spacing, a final full stop and zeros that pad a number."
        )
    if threshold is not None and threshold.label is not None:
        if given.prediction is None:
            return None
        return f"The threshold replaces the predictions in {given.prediction!r}, so no claim here is about those."
    if given.prediction is None and len(given.scores) == 1:
        _, rule = _column_rule(given, given.positive, 0.0, -ROUNDING_ERROR, ROUNDING_ERROR)
        return f"The prediction is {schema.classes.values[given.positive]!r} whenever {rule}."
    return None


def _column_rule(given: PredictionColumns, label: int, lead: float, low: float, high: float) -> tuple[float, str]:
    """The value of a single column of scores at which a class has this `lead`, and the clause for a larger lead."""
    side = 1 if label == given.positive else -1

    def score(lead: float) -> float:
        if given.probabilities:
            return given.certainty * _probability(side * lead, side)
        return given.shift + side * lead / given.gain

    value = _shortest(score, lead, low, high)
    return value, f"{given.scores[0]!r} is {'above' if side > 0 else 'below'} {value!r}"


def _shortest(score: Callable[[float], float], exact: float, low: float, high: float) -> float:
    """The score of `exact`, to the fewest digits that keep it between the scores of `low` and `high`."""
    least, most = sorted([score(low), score(high)])
    rounded = (float(f"{each:.{digits}g}") for digits in range(3, 17) for each in (score(exact), (least + most) / 2))
    return next((each for each in rounded if least <= each <= most), score(exact))


def _ratio(lead: float) -> float:
    return -1.0 if lead < -_BEYOND_ANY_SCORE else math.exp(min(lead, _BEYOND_ANY_SCORE))


def _percentage(log_odds: float) -> float:
    return 100 * _probability(log_odds)


def _probability(log_odds: float, side: int = 1) -> float:
    """Probabilities above it, or on the other `side` below it, are just those beyond these log-odds.

    Near 1 floats are far apart, so it is rounded away from that side.
    """
    if side * log_odds < -_BEYOND_ANY_SCORE:
        return 0.5 - 1.5 * side
    value = float(expit(log_odds))
    return math.nextafter(value, -side * math.inf) if side * logit(value) > side * log_odds else value
