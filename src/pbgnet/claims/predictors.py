"""The predictors that a claim can be about, by name."""

from typing import Literal

NETWORK = "network"
GIBBS = "gibbs"
AVERAGE = "average"
PAIRWISE = "pairwise"
VOTE = "vote"
PRIOR = "prior"
DRAW = "draw"
TESTED = "tested"
GIVEN = "given"

PREDICTORS = {
    NETWORK: "one fixed network",
    GIBBS: "a network drawn afresh from the posterior for each row",
    AVERAGE: "the sign of the average output of the posterior's networks",
    PAIRWISE: "the class whose worst pairwise contest is most often won",
    VOTE: "a vote of freshly drawn networks, on average over the draws",
    PRIOR: "the prior's own predictor",
    DRAW: "this one exported network",
    TESTED: "the predictor that was tested",
    GIVEN: "a model from outside pbgnet, of which only the predictions were read",
}

POSTERIOR_RULES = (AVERAGE, PAIRWISE, VOTE)
"""These run the whole posterior, and get their bounds from the Gibbs predictor's."""

Rule = Literal["network", "average", "pairwise", "vote", "prior", "given"]
"""The predictors that a model can deploy."""
