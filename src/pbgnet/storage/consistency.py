"""Whether the parts of a model from a file fit each other. Whether its claims are true is for `verify` to say."""

import reprlib
from functools import reduce
from typing import Any

import numpy as np

from pbgnet.claims.certificate import Certificate
from pbgnet.claims.evidence import Compression, Drawn, Tandem
from pbgnet.claims.metrics import ERROR, UNCOVERED
from pbgnet.claims.plan import COVERAGE, REQUIRED
from pbgnet.claims.predictors import GIBBS, GIVEN, NETWORK, POSTERIOR_RULES, PRIOR
from pbgnet.claims.wording import complement
from pbgnet.model.model import Model
from pbgnet.model.posterior import Posterior
from pbgnet.model.record import Fit
from pbgnet.predictors.images import ImageLayer
from pbgnet.predictors.picked import PickedRows
from pbgnet.predictors.prediction_columns import PredictionColumns
from pbgnet.predictors.predictor import Layers, Predictor
from pbgnet.predictors.readers import Ngrams, PretrainedBackbone
from pbgnet.records import Arrays, require, to_json


def check_model(model: Model) -> None:
    """Raise InputError unless they do."""
    require(model.predictor or model.posterior, "it has nothing to predict with")
    unlabelled = model.schema.open_answers or model.schema.grading
    require(model.prediction_columns or not unlabelled, "only a model from outside has open answers or grades")
    _check_reading(model)
    classes, c = len(model.schema.classes), model.certificate
    if (posterior := model.posterior) is not None:
        inputs = posterior.architecture.sizes[0]
        require(_width(model, posterior.layers, "encoder") in (None, inputs), "its network does not fit its rows")
        _check_outputs(posterior.architecture.sizes[-1], classes)
        require(model.fit.search, "it lists no prior")
    if (predictor := model.predictor) is not None:
        encoder = "deployed.encoder" if predictor.draw is None else "encoder"
        if predictor.prediction_columns is None:
            _check_outputs(predictor.network.width(_width(model, predictor.layers[:-1], encoder)), classes)
        else:
            _check_predictions(model, predictor.prediction_columns)
        _check_decisions(predictor, classes)
        if predictor.picks is not None:
            _check_picks(model, predictor, predictor.picks.arrays)
        require(predictor.prior_rows < model.fit.rows, "its deployed network leaves no row for the bound")
        require(_fits(predictor, posterior, model.fit), "its deployed network does not fit its posterior")
    require(bool(c) == (not posterior or posterior.architecture.certified), "every family but tanh has a certificate")
    require(len(model.fit.class_counts or model.schema.classes) == classes, "its class counts do not fit its classes")
    require(len(model.fit.class_weights) in (0, classes), "its class weights do not fit its classes")
    answers = classes + bool(model.prediction_columns)  # a file's answer may be no class
    require(
        all(true < classes and said < answers for true, said, _ in model.fit.confusion), "its confusions name no class"
    )
    require(c or not predictor, "its claims do not fit what it deploys")
    if c is not None:
        _check_claims(model, c)


def _check_reading(model: Model) -> None:
    schema, text, backbone = model.schema, model.text, model.backbone
    fits = schema.columns is None or schema.row_shape == (len(schema.columns),) or model.prior_source == "transfer"
    require(fits and model.read_cells != 0, "its columns do not fit its rows")
    texts = text.columns if isinstance(text, Ngrams) else schema.text_columns
    require(bool(text) == bool(texts) and texts == schema.text_columns, "its text features do not fit its columns")
    if isinstance(backbone, ImageLayer | PretrainedBackbone):
        fits = len(schema.row_shape) in (2, 3) or (isinstance(backbone, PretrainedBackbone) and backbone.users_own)
        fits &= not isinstance(backbone, ImageLayer) or backbone.shape == (1, *schema.row_shape)[-3:]
        require(fits and schema.columns is None and schema.summary is None, "its backbone does not fit its rows")


def _width(model: Model, layers: Layers, encoder: str) -> int | None:
    """How many features these layers give, or None if only an outside backbone can tell."""
    last = [encoder, *[PickedRows.prefix] * (model.picks is not None)]
    allowed = [last] if model.pretrained else [last, ["backbone", *last]]
    require(
        [layer.prefix for layer in layers] in allowed, "its layers are not a backbone and an encoder, in that order"
    )
    return reduce(lambda width, layer: layer.width(width), layers, None if model.pretrained else model.read_cells)


def _check_outputs(outputs: int, classes: int) -> None:
    due = {0: 3, 1: None, 2: 1}.get(classes, classes)
    require(outputs == due, f"it has {outputs:,} output(s) for {classes:,} classes")


def _check_predictions(model: Model, columns: PredictionColumns) -> None:
    classes, named = len(model.schema.classes), set(columns.names)
    counts = (0, 2) if classes == 0 else (0, classes, 1 if classes == 2 else 0)
    read = {column.name for column in model.schema.columns or () if column.used}
    fits = named == read <= set(model.schema.names or ()) and len(columns.scores) in counts
    require(
        fits and (classes or columns.prediction or columns.grade) and not model.posterior,
        "its predictions do not fit its columns",
    )
    require(bool(columns.grade) == bool(model.schema.grading), "its grades do not fit its columns")
    if (model.schema.open_answers or columns.grade) and (predictor := model.predictor):
        require(
            not (columns.scores or predictor.coverage or predictor.tolerance),
            "open answers and grades have no sets or tolerance",
        )
    decides = classes and model.predictor and (model.predictor.threshold_search or model.predictor.coverage)
    require(not decides or (columns.scores and classes > 1), "it has a threshold, and no scores")


def _check_decisions(predictor: Predictor, classes: int) -> None:
    coverage, by_class = predictor.coverage, bool(predictor.coverage and predictor.coverage.for_each == "class")
    require(
        not coverage or 0 < len(coverage.cutoffs) == (classes if by_class else 1), "its cutoffs do not fit its sets"
    )
    require(
        not (predictor.tolerance if classes else predictor.threshold_search),
        "its requirement does not fit what it predicts",
    )


def _check_picks(model: Model, predictor: Predictor, arrays: Arrays) -> None:
    further = (
        model.posterior or model.fit.groups or model.fit.breakdowns or predictor.threshold_search or predictor.coverage
    )
    require(not further and len(predictor.network.weights) == 1, "Pick-to-Learn does not cover its claims")
    for name, limit in (("labels", len(model.schema.classes)), ("rows", model.fit.rows - predictor.prior_rows)):
        require(np.all((arrays[name] >= 0) & (arrays[name] < limit)), f"its picked {name} are out of range")


def _fits(predictor: Predictor, posterior: Posterior | None, fit: Fit) -> bool:
    """The two share any backbone, and a drawn network shares all."""
    if posterior is None:
        return predictor.draw is None
    own, theirs = predictor.network.architecture, posterior.architecture
    if to_json(predictor.layers[:-2]) != to_json(posterior.layers[:-1]):
        return False
    if predictor.draw is None:
        return type(own) is type(theirs)
    return (own, predictor.prior_rows) == (theirs, fit.prior_rows)


def _check_claims(model: Model, c: Certificate) -> None:
    fit, predictor, wanted = model.fit, model.predictor, model.requirement
    rules = (NETWORK, PRIOR, *POSTERIOR_RULES) if model.posterior else (GIVEN if model.prediction_columns else NETWORK,)
    require(c.claims, "it makes no claim")
    require(c.rule in rules, f"its rule for `predict` is {reprlib.repr(c.rule)}, but must be one of {', '.join(rules)}")
    gibbs = [claim for claim in c.claims if claim.predictor == GIBBS]
    measured = len(gibbs) == bool(model.posterior) and all(k.n and k.empirical is not None for k in gibbs)
    require(measured, "it needs one measured Gibbs claim for a posterior")
    lacking = [k for k in c.claims if k.predictor not in ((*rules, GIBBS) if model.posterior else rules)]
    require(not lacking, "it makes a claim about a network that it lacks")
    own = c.prediction_claim
    require(own and not isinstance(own.evidence, Tandem), "it makes no claim about its own predictions")
    require(all(claim.label in (None, *model.schema.classes.values) for claim in c.claims), "a claim names no class")
    require(all(claim.grouped == bool(fit.groups) for claim in c.claims), "a claim counts the wrong units")
    timed = {claim.timed for claim in c.claims} | {bool(fit.clock), bool(c.period)}
    require(len(timed) == 1, "its period does not fit its split")

    require(bool(model.plan) == bool(predictor or c.rule == PRIOR), "its plan does not fit what it deploys")
    deployed = [claim for claim in c.claims if claim.predictor in (NETWORK, GIVEN)]
    require(bool(deployed) == bool(predictor) == (c.rule in (NETWORK, GIVEN)), "its claims do not fit what it deploys")
    drawn = predictor is not None and predictor.draw is not None
    require(all(isinstance(claim.evidence, Drawn) == drawn for claim in deployed), "a theorem does not fit its network")
    picked = all(isinstance(claim.evidence, Compression) == (model.picks is not None) for claim in c.claims)
    require(picked, "a theorem does not fit its network")
    stated: set[Any] = {(claim.risk, claim.label, claim.bound) for claim in c.section(REQUIRED)}
    require(
        stated == ({(wanted.risk, wanted.label, wanted.level)} if wanted else set()), "its requirement is not its claim"
    )
    coverage, tolerance = (predictor.coverage, predictor.tolerance) if predictor else (None, None)
    stated = {(claim.section, claim.bound) for claim in c.claims if claim.risk == UNCOVERED.name}
    require(
        stated == ({(COVERAGE, complement(coverage.level))} if coverage else set()), "its coverage is not its claim"
    )
    for claim in c.claims:
        due = bool(model.schema.number), tolerance if claim.risk == ERROR.name else None, model.schema.grading
        require((claim.of_numbers, claim.tolerance, claim.grading) == due, "a claim does not fit what it predicts")
    versus = model.prediction_columns.versus if model.prediction_columns else ()
    require(
        not (versus and wanted and wanted.label is not None), "it compares a model that its requirement has changed"
    )
    fits = len(c.comparisons) == len(versus) and all(each.grading == model.schema.grading for each in c.comparisons)
    require(fits, "its comparison does not fit its columns")
    _check_sampling(model, c)
    require(
        model.prediction_columns or not (c.no_class or c.basis.trained_elsewhere), "it speaks of a model from outside"
    )


def _check_sampling(model: Model, c: Certificate) -> None:
    basis, columns = c.basis, model.prediction_columns
    require((basis.max_weight is not None) == bool(columns and columns.weight), "its weights do not fit its columns")
    require(columns or not (basis.sequential or basis.unlabelled), "it speaks of a model from outside")
    require(not basis.recognises_rows, "it speaks of a check on new rows")
    word = basis.trained_elsewhere or basis.pretrained_on
    require(word or model.seen or not columns, "it hides that the user's word is needed for a model from outside")
    require(not basis.judged or (columns and columns.judge), "it speaks of a judge that it lacks")
    bets = basis.sequential or basis.max_weight is not None
    require(not (bets and model.fit.clock), "no theorem covers its runs in time")
    require(not (columns and columns.judge and (bets or model.fit.clock)), "no theorem covers its judge")
    require(not (basis.sequential and model.fit.prior_rows), "its rows that are set aside change with each look")
    if basis.prevalence:
        labels, shares = zip(*basis.prevalence, strict=True)
        fits = labels == model.schema.classes.values and abs(sum(shares) - 1) <= 1e-6
        held_out = model.predictor is not None and model.predictor.draw is None and model.picks is None
        require(fits and held_out, "its prevalence does not fit its classes and its predictor")
