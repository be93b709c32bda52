"""Whatever is done to a file, using it either works or raises InputError, and it verifies only if it is true."""

from contextlib import suppress
from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from storage.model_files import MODELS, editable, path_of, put, rows_of, write_unchecked

import pbgnet
from pbgnet.bounds import certify
from pbgnet.claims.ledger import SAMPLING
from pbgnet.errors import InputError, ModelFileError
from pbgnet.estimators.persistence import to_model_file
from pbgnet.pacbayes.measurement import measure
from pbgnet.storage import read_model_file
from pbgnet.storage.envelope import checksum
from pbgnet.storage.model_file import validated
from pbgnet.tables.labels import label_indices
from pbgnet.tables.sample import Sample
from pbgnet.training.rows import Rows
from pbgnet.verify import verify

pytestmark = pytest.mark.filterwarnings("ignore")

NAMES = st.sampled_from(list(MODELS))
ROWS = {name: rows_of(name) for name in MODELS}
SAVED_AGAIN = {name: validated(to_model_file(pbgnet.load(path_of(name)))) for name in MODELS}
WORDS = ["", "sign", "gaussian", "random", "learned", "transfer", "prior", "category", "date", "ignored", "object"]
VALUES = st.sampled_from(
    [None, True, -1, 0, 1, 2, 3, 159, 10**9, 10**30, 5e-324, 1e-20, 0.5, 1 - 1e-16, 1e300, [], {}, [1], [[]], *WORDS]
)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz") / "model.pbg"


def places(value, prefix=""):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value[:4]):
        yield f"{prefix}{key}", item
        if isinstance(item, dict | list) and key not in ("parameters", "settings"):
            yield from places(item, f"{prefix}{key}.")


def use(path, name):
    X, y = ROWS[name]
    try:
        read_model_file(path)
    except ModelFileError:
        return
    with suppress(InputError):
        model = pbgnet.load(path)
        str(model.certificate_)
        assert len(model.predict(X[:5])) == 5
    try:
        verdict = verify(path, X, y)
    except InputError:
        return
    assert str(verdict)
    if verdict.ok:
        model = pbgnet.load(path)
        due = remeasured(model, X, y)
        for bound in ("gibbs_bound", "prediction_bound", "holdout_bound", "tandem_bound"):
            assert (getattr(model.certificate_, bound) or 0) >= (getattr(due, bound) or 0) - 1e-6, bound


def remeasured(model, X, y):
    """The certificate that the training code, with which the checker shares nothing, gives this model."""
    c, rows, fit = model.certificate_, model.bound_rows_, model.model_.fit
    sample = Sample(model.model_.read(X), label_indices(y, model.classes_), model.classes_)
    bound_rows = Rows(sample.split(fit.seed, fit.prior_rows)[1], model.model_.posterior.encoder)
    measured = measure(model.network_, bound_rows, fit.seed, c.terms and c.terms // len(rows))
    if model.model_.prior_source != "random":
        measured = replace(measured, holdout_errors=int((model.predict_prior(X)[rows] != y[rows]).sum()))
    options = {"scale_index": c.scale_index, "sampling_delta": c.ledger.share(SAMPLING) or None, "rule": c.rule}
    options["catoni"] = c.gibbs_claim.theorem == "catoni-grid"
    return certify(measured, c.delta, priors=len({row["prior"] for row in model.search_results_}), **options)


def either_format(name, random):
    return editable(name) if random.random() < 0.5 else editable(SAVED_AGAIN[name])


@settings(max_examples=300)
@given(NAMES, st.randoms(use_true_random=True), st.booleans())
def test_damaged_bytes_are_refused_or_harmless(path, name, random, cut):
    content = bytearray(path_of(name).read_bytes())
    at = random.randrange(len(content))
    content[at] ^= random.randrange(1, 256)
    path.write_bytes(content[:at] if cut else content)
    with suppress(ModelFileError):
        found, original = read_model_file(path), editable(name)
        assert checksum(found.header, found.tensors) == checksum(original.header, original.tensors)


@settings(max_examples=600)
@given(NAMES, st.randoms(use_true_random=True), st.lists(VALUES, min_size=1, max_size=2))
def test_altered_headers(path, name, random, values):
    file = either_format(name, random)
    for value in values:
        found = list(places(file.header))
        # A value of the old one's type is far likelier to get past the schema.
        alike = [pair for pair in found if type(pair[1]) is type(value) or pair[1] is None]
        put(file.header, random.choice(alike if alike and random.random() < 0.8 else found)[0], deepcopy(value))
    use(write_unchecked(file, path, file.version), name)


CHANGES = [
    *(lambda a, v=v: np.full_like(a, v) for v in (0, -1, 59, -59, 1e-38, 1e4)),
    *(lambda a, v=v: (a * v).astype(a.dtype) for v in (1e8, 1e37, 1e300, np.nan)),
    lambda a: a.ravel()[0],
    lambda a: a.ravel()[:0],
    lambda a: a[None],
    lambda a: a.T,
    lambda a: a.astype(np.float16),
]


@settings(max_examples=150)
@given(NAMES, st.randoms(use_true_random=True), st.sampled_from(CHANGES))
def test_altered_arrays(path, name, random, change):
    file = either_format(name, random)
    array = random.choice(sorted(file.tensors))
    file.tensors[array] = change(file.tensors[array])
    use(write_unchecked(file, path, file.version), name)
