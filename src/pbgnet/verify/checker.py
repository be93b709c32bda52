"""The order of the checks, and what lies beyond them."""

import os
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from pbgnet.errors import InputError
from pbgnet.limits import MAX_PASSES
from pbgnet.sample.fingerprint import fingerprint
from pbgnet.sample.labels import label_indices
from pbgnet.storage import ModelFile, read_model_file, validated
from pbgnet.verify import noise
from pbgnet.verify.arithmetic import check_bounds, check_ledger
from pbgnet.verify.backbones import cnn_digest
from pbgnet.verify.gaussian import GaussianNetwork
from pbgnet.verify.layers import read_layers, total_kl
from pbgnet.verify.priors import check_prior
from pbgnet.verify.risks import Network, check_risks
from pbgnet.verify.rows import BackboneFunction, Inputs, as_fitted, check_backbone
from pbgnet.verify.sign import SignNetwork
from pbgnet.verify.verdict import Check, Verdict, compare

KL_TOLERANCE = 1e-9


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
    header = file.header
    require_certificate(header)
    check_backbone(header, backbone)
    X = as_fitted(X, header)
    checks, labels = _check_data(header, X, y)
    checks += _check_counts(header)
    measurable = _passed(checks)

    # An altered file may overflow, and then fails its checks.
    with np.errstate(all="ignore"):
        posterior, prior = _network(file, prior=False), _network(file, prior=True)
        checks += check_prior(file, prior.layers) + _check_weights(file, posterior, prior)
        if measurable and labels is not None:
            rows = noise.bound_rows(len(labels), header["prior_rows"], header["seed"])
            measure = partial(check_risks, header, posterior, prior, rows=rows, labels=labels[rows])
            risks = measure(Inputs(file, X, backbone))
            if isinstance(X, pd.DataFrame) and _passed(checks) and not _passed(risks):
                # Text does not say whether it was written from float32, and the fingerprint accepts both readings.
                rounded = measure(Inputs(file, X, backbone, single=True))
                risks = rounded if _passed(rounded) else risks
            checks += risks
        checks += check_ledger(header) + check_bounds(header["certificate"])
    return Verdict(tuple(checks), _unchecked(header))


def require_certificate(header: dict[str, Any]) -> None:
    if header["certificate"] is None:
        raise InputError(
            "This model is an ordinary tanh network, which has no certificate to verify. "
            "Fit a PBGNetClassifier or a GaussianNetClassifier."
        )


def _passed(checks: list[Check]) -> bool:
    return all(check.ok for check in checks)


def _network(file: ModelFile, *, prior: bool) -> Network:
    shape, layers = file.header["network"], read_layers(file, prior=prior)
    if shape["family"] == "sign":
        return SignNetwork(layers)
    return GaussianNetwork(layers, shape["activation"], shape["image_shape"])


def _check_data(header: dict[str, Any], X: Any, y: Any) -> tuple[list[Check], np.ndarray | None]:
    """The checks, and each row's class index if the labels can be read."""
    y = y if isinstance(y, pd.Series) else np.asarray(y, object if isinstance(y, list | tuple) else None)
    if y.shape not in ((X.shape[0],), (X.shape[0], 1)):
        raise InputError(f"X has {X.shape[0]:,} rows, but y has shape {y.shape}. Give one label for each row.")
    remedy = "Give all the rows that the model was fitted on, unchanged and in the same order."
    count = compare("rows", header["data"]["rows"], X.shape[0], note=remedy)
    if not count.ok:
        return [count], None
    try:
        labels = label_indices(y, np.array(header["classes"]["values"], header["classes"]["dtype"]))
    except InputError as error:
        return [count, Check("labels", "the model's classes", "others", False, note=str(error))], None
    note = f"A cell, a label or the rows' order differs. {remedy}"
    return [count, compare("fingerprint", header["data"]["fingerprint"], fingerprint(X, labels), note=note)], labels


def _check_counts(header: dict[str, Any]) -> list[Check]:
    """n, the sampled terms and the rule must be those of this split and this family."""
    c, network, n = header["certificate"], header["network"], header["data"]["rows"] - header["prior_rows"]
    rule = "vote" if network["family"] == "gaussian" else "average" if network["sizes"][-1] == 1 else "pairwise"
    terms = None if rule == "average" else n * min(max(1, (c["terms"] or 0) // n), MAX_PASSES)
    own = c["rule"] == "prior" and header["prior"]["source"] != "random"
    return [
        compare("n", c["n"], n, note="n must be the number of rows that the prior did not get."),
        compare("terms", c["terms"], terms, note="Sampled terms come in whole passes, and an exact risk has none."),
        compare("rule", c["rule"], "prior" if own else rule, note="This model does not predict by that rule."),
    ]


def _check_weights(file: ModelFile, posterior: Network, prior: Network) -> list[Check]:
    c, backbone = file.header["certificate"], file.header["backbone"]
    kl = total_kl(posterior.layers, prior.layers, tree=isinstance(posterior, SignNetwork))
    error, note = posterior.output_error(), "The certificate allows too little for numerical error."
    checks = [
        compare("KL", c["kl"], kl, KL_TOLERANCE * (1 + c["kl"]), "The posterior or the prior is not the measured one."),
        # A larger allowance only loosens the bounds.
        Check("output error", c["output_error"], error, c["output_error"] >= error * (1 - 1e-6), note=note),
    ]
    if backbone is not None and backbone["kind"] == "cnn":
        checks.append(compare("backbone", backbone["digest"], cnn_digest(file), note="Its weights were changed."))
    return checks


def _unchecked(header: dict[str, Any]) -> tuple[str, ...]:
    source, kind = header["prior"]["source"], header["backbone"] and header["backbone"]["kind"]
    claims = {
        "the rows are independent draws from one distribution, and new data comes from the same one": True,
        "the set of labels was known beforehand, and no earlier preprocessing was fitted on these rows": True,
        "the seed, delta and the priors' settings were fixed beforehand, and every prior tried is listed": True,
        "this is one run, and not the best of several": True,
        "the learned prior saw the prior rows alone": source == "learned",
        "the model that the prior was transferred from never saw these rows": source == "transfer",
        "the preprocessing was fitted on the prior rows alone": source != "transfer" and header["prior_rows"] > 0,
        "the backbone never saw the bound rows": kind in ("cnn", "pretrained", "module"),
        "the backbone that was run here is the model's, and treats each row alone": kind in ("pretrained", "module"),
    }
    return tuple(claim for claim, applies in claims.items() if applies)
