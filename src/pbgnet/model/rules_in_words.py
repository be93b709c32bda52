"""A threshold or a cutoff as a rule on the scores that a user sees. Whoever deploys it gets what was certified."""

import math
from collections.abc import Callable, Sequence

from scipy.special import expit, logit

from pbgnet.certify.decisions import Threshold
from pbgnet.claims.risks import Label
from pbgnet.predictors.given import DOUBT, Given

# Our own models apply their threshold themselves, so it is printed with fewer digits.
_OWN_SLACK = 1e-3
_BEYOND_ANY_SCORE = 700


def describe_threshold(threshold: Threshold, labels: Sequence[Label], given: Given | None) -> tuple[float, str]:
    """Its value, and the sentence that says what to do with it."""
    lead, label, slack = threshold.lead, threshold.label, DOUBT if given else _OWN_SLACK
    does, whose = ("answers", "its best class's") if label is None else (f"says {labels[label]!r}", "that class's")
    probabilities, one_column = given is None or given.probabilities, given is not None and len(given.scores) == 1
    score: Callable[[float], float]
    if given and one_column and label is not None:
        side = 1 if label == given.positive else -1
        rule = f"{given.scores[0]!r} is {'above' if side > 0 else 'below'} {{}}"

        def score(lead: float) -> float:
            return _probability(side * lead, side) if probabilities else given.shift + side * lead / given.gain
    elif not probabilities:
        score, rule = float, f"{whose} score is more than {{}} above every other's"
        rule = "its score, without the sign, is above {}" if one_column else rule
    elif len(labels) > 2:
        score, rule = _ratio, f"{whose} score is above {{}} times every other's"
    else:
        share = ", as a share of both classes' scores" * bool(given and not one_column)
        score, rule = _probability, f"{whose} score is above {{}}{share}"
    low, high = sorted([score(lead - slack), score(lead + slack)])
    value = next(each for digits in range(3, 18) if low <= (each := float(f"{score(lead):.{digits}g}")) <= high)
    before, _, after = rule.rpartition("{}")
    return value, f"The model {does} whenever {before}{value!r}{after}."


def _ratio(lead: float) -> float:
    return -1.0 if lead < -_BEYOND_ANY_SCORE else math.exp(min(lead, _BEYOND_ANY_SCORE))


def _probability(log_odds: float, side: int = 1) -> float:
    """Probabilities above it, or on the other `side` below it, are just those beyond these log-odds.

    Near 1 floats are far apart, so it is rounded away from that side.
    """
    if side * log_odds < -_BEYOND_ANY_SCORE:
        return 0.5 - 1.5 * side
    value = float(expit(log_odds))
    return math.nextafter(value, -side * math.inf) if side * logit(value) > side * log_odds else value


def score_name(given: Given | None) -> str:
    """What a set's cutoff is compared with."""
    if given is None or (given.probabilities and len(given.scores) == 1):
        return "probability"
    return "share of the row's scores" if given.probabilities else "probability, with the scores taken for log-odds,"
