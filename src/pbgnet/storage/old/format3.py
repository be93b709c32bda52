"""The header that release 0.3 wrote, and its migration. It had other names for a few fields, and saved no plan."""

from collections import Counter
from dataclasses import replace
from typing import Any

from pbgnet.claims.design import design_of
from pbgnet.claims.metrics import FALSE_DISCOVERY, MISS
from pbgnet.claims.plan import OVERALL, SUBGROUPS, Plan, make_plan
from pbgnet.claims.predictors import PRIOR
from pbgnet.model.model import Model
from pbgnet.storage.old.legacy import from_release_1


def as_format4(header: Any) -> Any:
    header = _renamed(header, outside="pretrained")
    if isinstance(header, dict) and header.get("predictor"):
        predictor = header["predictor"] = _renamed(
            header["predictor"], walk="threshold_search", given="prediction_columns"
        )
        if isinstance(predictor, dict) and predictor.get("threshold_search"):
            predictor["threshold_search"] = _renamed(predictor["threshold_search"], target="requirement")
        if isinstance(predictor, dict) and isinstance(columns := predictor.get("prediction_columns"), dict):
            predictor["prediction_columns"] = _listed(columns, "versus", "versus")
    if isinstance(header, dict) and isinstance(header.get("certificate"), dict):
        header["certificate"] = _listed(header["certificate"], "comparison", "comparisons")
    return header


def _listed(fields: dict[str, Any], old: str, new: str) -> dict[str, Any]:
    """A field that held one value or none now holds a list."""
    values = [] if fields.get(old) is None else [fields[old]]
    return {key: value for key, value in fields.items() if key != old} | {new: values}


def _renamed(fields: Any, **names: str) -> Any:
    """Whatever is no record is left for the parser to refuse."""
    return {names.get(key, key): value for key, value in fields.items()} if isinstance(fields, dict) else fields


def plan_of(model: Model) -> Plan | None:
    """The claims that those releases made, whichever metrics there are today."""
    c, deployed, breakdowns = model.certificate, model.predictor, model.fit.breakdowns
    if c is None or not c.claims or not (deployed or c.rule == PRIOR):
        return None
    if model.picks or from_release_1(model):  # which made no tables
        return Plan(c.delta, (OVERALL,))
    drawn, subgroups = bool(deployed and deployed.draw is not None), [k for each in breakdowns for k in each.subgroups]
    plan = make_plan(
        model.rule,
        c.delta,
        model.schema.classes.values,
        subgroups,
        rule=deployed and replace(deployed, threshold_search=None, coverage=None),
        requirement=model.requirement,
        coverage=deployed.coverage if deployed else None,
        design=design_of(model.fit.row_groups),
        drawn=drawn,
        of_numbers=bool(model.schema.number),
        by_class=[MISS.name] if drawn else [MISS.name, FALSE_DISCOVERY.name],
    )
    questions = plan.questions
    if not all(each.careful for each in breakdowns):  # release 0.2 gave every subgroup the same share
        count = Counter(question.section for question in questions)[SUBGROUPS]
        questions = tuple(replace(each, table=count) if each.section == SUBGROUPS else each for each in questions)
    return Plan(c.delta, questions)


def parameters_of(model: Model) -> dict[str, Any]:
    """Without those that had no effect, which are now refused."""
    parameters = _renamed(model.parameters, max_error="max_answered_error")
    idle = []
    if model.deploys_ensemble and parameters.get("backbone") == "trees":
        idle += ["backbone"]
    if model.posterior is not None and not parameters.get("candidates"):
        idle += _idle_parameters(model, parameters)
    return {name: value for name, value in parameters.items() if name not in idle}


def _idle_parameters(model: Model, parameters: dict[str, Any]) -> list[str]:
    learned, cnn = model.prior_source != "random", parameters.get("backbone") == "cnn"
    sampled = model.certificate is not None and model.certificate.terms is not None
    has_effect = {
        "method": parameters.get("hidden_layer_sizes") != [],
        "draws": parameters.get("method") == "sample",
        "weight_decay": parameters.get("objective", "linear") == "linear",
        "pretraining": model.prior_source == "learned",
        "prior_epochs": learned or cnn,
        "prior_learning_rate": learned,
        "prior_scale": model.require_posterior().prior.recipe == "bound",
        "passes": sampled,
        "sampling_delta": sampled,
    }
    has_effect["draws"] &= has_effect["method"]
    return [name for name, effect in has_effect.items() if not effect]
