"""What no recomputation can check."""

from pbgnet.claims.certificate import Certificate
from pbgnet.model.model import Model

TRAINED_MODEL = "the model saw its training rows alone"
_GOALS = "the requirement, its first threshold and any declared subgroups were fixed without the rows that test it"
TRAINED_HERE = (
    "the learned prior saw the prior rows alone",
    "the deployed network saw the prior rows alone",
    "the preprocessing was fitted on the prior rows alone",
    "the backbone was trained on the prior rows alone",
    "the rows that Pick-to-Learn started from are prior rows",
    TRAINED_MODEL,
)
"""The assumptions that fitting again can bear out."""

NOT_RETRAINED = (
    "It also trusts that the rows that test the model played no part in building it: anything that memorised them "
    "would pass. `pbgnet verify --refit` trains again to check that."
)
START_NOT_RETRAINED = "It also trusts that those rows did not choose where the search for a threshold began."


def caveats(model: Model, c: Certificate) -> tuple[str, ...]:
    """The ways in which this file's author could have made a false certificate that recomputes."""
    found = []
    if c.independent:
        found.append("Its author switched off the tests for dependent rows (--independent).")
    if model.prediction_columns is not None:
        return *found, "It also trusts that these are the model's real outputs, on rows that it never saw."
    if model.prior_source != "transfer" and (model.fit.prior_rows > 0 or _has_built_network(model)):
        found.append(NOT_RETRAINED)
    if model.predictor and model.predictor.threshold_search and model.predictor.draw is None:
        found.append(START_NOT_RETRAINED)
    if model.uses_pretrained_code:
        found.append("It takes on trust that the backbone never saw the bound rows.")
    if model.prior_source == "transfer":
        found.append(
            "It takes on trust that the transferred prior never saw the bound rows: one that memorised them would pass."
        )
    return *found, *model.legacy.caveats


def _has_built_network(model: Model) -> bool:
    return model.predictor is not None and model.predictor.draw is None and model.picks is None


def unchecked(model: Model, c: Certificate) -> tuple[str, ...]:
    curves = ["the report's ROC and calibration curves, which are estimates and no claims, are of these rows"]
    return *_unchecked_for_claims(model, c), *(curves if model.fit.curves else ())


def _unchecked_for_claims(model: Model, c: Certificate) -> tuple[str, ...]:
    if model.prediction_columns is not None:
        return *c.assumptions, "the table holds the model's real outputs, and every row that it was tested on"
    source, (prior, network, preprocessing, backbone, starting, _) = model.prior_source, TRAINED_HERE
    outside = model.uses_pretrained_code
    trained = any(layer.fitted_here for layer in model.layers)
    has_goals = bool(model.fit.breakdowns or (model.predictor and model.predictor.threshold_search))
    if c.held_out:
        fixed = "the seed, delta and the plan of claims were fixed beforehand"
        return *c.assumptions, *([_GOALS] if has_goals else ()), fixed, TRAINED_MODEL
    assumptions = {
        c.assumptions[0]: True,
        _GOALS: has_goals,
        "the set of labels was known beforehand, and no earlier preprocessing was fitted on these rows": True,
        "the seed, delta, claims and priors' settings were fixed beforehand, and every prior tried is listed": True,
        "this is one run, and not the best of several": True,
        prior: source == "learned" and model.posterior is not None,
        network: _has_built_network(model),
        starting: bool(model.picks and model.picks.starting),
        "the model that the prior was transferred from never saw these rows": source == "transfer",
        preprocessing: source != "transfer" and model.fit.prior_rows > 0,
        backbone: trained and source != "transfer",
        "the backbone never saw the bound rows": outside or (trained and source == "transfer"),
        "the backbone that was run here is the model's, and treats each row alone": outside,
    }
    return tuple(assumption for assumption, applies in assumptions.items() if applies)
