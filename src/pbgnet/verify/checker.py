"""The order of the checks, and what lies beyond them."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from pbgnet.claims.certificate import Certificate
from pbgnet.claims.claim import PRIOR, TwiceGibbs
from pbgnet.claims.risks import ERROR
from pbgnet.errors import InputError
from pbgnet.families import GaussianArchitecture, SignArchitecture
from pbgnet.limits import MAX_PASSES
from pbgnet.sample.fingerprint import fingerprint
from pbgnet.sample.labels import label_indices
from pbgnet.storage import ModelFile, read_model_file, validated
from pbgnet.storage.header import Header
from pbgnet.storage.steps import CnnRecord
from pbgnet.verify import noise
from pbgnet.verify.backbones import cnn_digest
from pbgnet.verify.gaussian import GaussianNetwork
from pbgnet.verify.layers import Layer, read_layers, total_kl
from pbgnet.verify.priors import check_prior
from pbgnet.verify.risks import Network, check_risks
from pbgnet.verify.rows import BackboneFunction, Inputs, check_backbone
from pbgnet.verify.sign import SignNetwork
from pbgnet.verify.theorems import check_claims
from pbgnet.verify.verdict import Check, Verdict, compare

KL_TOLERANCE = 1e-9  # as a fraction of 1 + KL; the certificate adds as much for rounding

_TWINS: dict[type, Callable[[list[Layer], Any], Network]] = {
    SignArchitecture: lambda layers, architecture: SignNetwork(layers),
    GaussianArchitecture: lambda layers, a: GaussianNetwork(layers, a.activation, a.image_shape),
}


def verify(
    model: ModelFile | str | os.PathLike[str], X: Any, y: Any, *, backbone: BackboneFunction | None = None
) -> Verdict:
    """Recompute a model's certificate from its file and the rows that it was fitted on.

    Args:
        model: A model file's path, or its contents.
        X: All the rows that `fit` was given, in the same order.
        y: Their labels.
        backbone: For a model with a pretrained backbone or your own module: a function from an array of
            rows to their features.

    Raises:
        InputError: If the file is damaged or has no certificate, or X has other columns. Other rows or
            labels, like a certificate that does not recompute, give a verdict that is not `ok`.
    """
    if not isinstance(model, ModelFile | str | os.PathLike):
        raise InputError(f"verify reads a model file, but got {type(model).__name__}. Save it, and pass the path.")
    file = validated(model) if isinstance(model, ModelFile) else read_model_file(model)
    header = file.parsed()
    c = require_certificate(header)
    check_backbone(header, backbone)
    X = header.schema.align(X, training=True)

    # An altered file may overflow, and then fails its checks.
    with np.errstate(all="ignore"):
        twin = partial(_twin, file, header)
        posterior, prior = twin(prior=False), twin(prior=True)
        checks, labels = _check_data(header, X, y)
        checks += _check_counts(header, c, posterior)
        measurable = _passed(checks)
        checks += check_prior(file, header, c, prior) + _check_weights(file, header, c, posterior, prior)
        if measurable and labels is not None:
            rows = noise.bound_rows(len(labels), header.fit.prior_rows, header.fit.seed)
            measure = partial(check_risks, header, c, posterior, prior, rows=rows, labels=labels[rows])
            risks = measure(Inputs(file, header, X, backbone))
            if isinstance(X, pd.DataFrame) and _passed(checks) and not _passed(risks):
                # Text does not say whether it was written from float32, and the fingerprint accepts both readings.
                rounded = measure(Inputs(file, header, X, backbone, single=True))
                risks = rounded if _passed(rounded) else risks
            checks += risks
        checks += check_claims(header, c)
    # Claims repeat some figures, such as n, and a check that comes out the same is listed once.
    return Verdict(tuple(dict.fromkeys(checks)), _unchecked(header))


def require_certificate(header: Header) -> Certificate:
    if header.certificate is None:
        raise InputError(
            "This model is an ordinary tanh network, which has no certificate to verify. "
            "Fit a PBGNetClassifier or a GaussianNetClassifier."
        )
    return header.certificate.to_certificate()


def _passed(checks: list[Check]) -> bool:
    return all(check.ok for check in checks)


def _twin(file: ModelFile, header: Header, *, prior: bool) -> Network:
    layers = read_layers(file, len(header.network.weight_shapes()), prior=prior)
    return _TWINS[type(header.network)](layers, header.network)


def _check_data(header: Header, X: Any, y: Any) -> tuple[list[Check], np.ndarray | None]:
    """The checks, and each row's class index if the labels can be read."""
    y = y if isinstance(y, pd.Series) else np.asarray(y, object if isinstance(y, list | tuple) else None)
    if y.shape not in ((X.shape[0],), (X.shape[0], 1)):
        raise InputError(f"X has {X.shape[0]:,} rows, but y has shape {y.shape}. Give one label for each row.")
    remedy = "Give all the rows that the model was fitted on, unchanged and in the same order."
    count = compare("rows", header.fit.rows, X.shape[0], note=remedy)
    if not count.ok:
        return [count], None
    try:
        labels = label_indices(y, header.schema.classes.labels)
    except InputError as error:
        return [count, Check("labels", "the model's classes", "others", False, note=str(error))], None
    note = f"A cell, a label or the rows' order differs. {remedy}"
    return [count, compare("fingerprint", header.fit.fingerprint, fingerprint(X, labels), note=note)], labels


def _check_counts(header: Header, c: Certificate, posterior: Network) -> list[Check]:
    """n, the sampled terms and the rule must be those of this split and this family."""
    n, rule = header.fit.rows - header.fit.prior_rows, posterior.rule
    terms = None if posterior.exact else n * min(max(1, (c.terms or 0) // n), MAX_PASSES)
    own = c.rule == PRIOR and header.prior.source != "random"
    wrong_n, wrong_rule = (
        "n must be the number of rows that the prior did not get.",
        "This model does not predict by that rule.",
    )
    return [
        *(compare("n", claim.n, n, note=wrong_n) for claim in c.claims if claim.risk == ERROR.name),
        compare("terms", c.terms, terms, note="Sampled terms come in whole passes, and an exact risk has none."),
        compare("rule", c.rule, PRIOR if own else rule, note=wrong_rule),
        *(compare("rule", k.predictor, rule, note=wrong_rule) for k in c.claims if isinstance(k.evidence, TwiceGibbs)),
    ]


def _check_weights(file: ModelFile, header: Header, c: Certificate, posterior: Network, prior: Network) -> list[Check]:
    kl = total_kl(posterior.layers, prior.layers, tree=posterior.is_tree)
    error, note = posterior.output_error(), "The certificate allows too little for numerical error."
    checks = [
        compare("KL", c.kl, kl, KL_TOLERANCE * (1 + c.kl), "The posterior or the prior is not the measured one."),
        # A larger allowance only loosens the bounds.
        Check("output error", c.output_error, error, c.output_error >= error * (1 - 1e-6), note=note),
    ]
    if isinstance(header.backbone, CnnRecord):
        digest = cnn_digest(file, header.schema.row_shape)
        checks.append(compare("backbone", header.backbone.digest, digest, note="Its weights were changed."))
    return checks


def _unchecked(header: Header) -> tuple[str, ...]:
    source = header.prior.source
    outside = any(not step.in_file for step in header.steps)
    saw_data = outside or any(step.fitted_here for step in header.steps)
    assumptions = {
        "the rows are independent draws from one distribution, and new data comes from the same one": True,
        "the set of labels was known beforehand, and no earlier preprocessing was fitted on these rows": True,
        "the seed, delta and the priors' settings were fixed beforehand, and every prior tried is listed": True,
        "this is one run, and not the best of several": True,
        "the learned prior saw the prior rows alone": source == "learned",
        "the model that the prior was transferred from never saw these rows": source == "transfer",
        "the preprocessing was fitted on the prior rows alone": source != "transfer" and header.fit.prior_rows > 0,
        "the backbone never saw the bound rows": saw_data,
        "the backbone that was run here is the model's, and treats each row alone": outside,
    }
    return tuple(assumption for assumption, applies in assumptions.items() if applies)
