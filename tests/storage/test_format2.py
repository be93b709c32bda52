"""The present format, the migration to it, and what `verify` makes of its claims."""

import json
import subprocess
import sys

import pytest
from samples import QUICK, blobs, images
from sklearn.base import clone
from sklearn.preprocessing import MinMaxScaler, RobustScaler, StandardScaler
from storage.model_files import (
    CERTIFIED,
    FOLDER,
    as_format1,
    each_number_nudged,
    editable,
    path_of,
    put,
    rows_of,
    write_unchecked,
)
from torch import nn

import pbgnet
from pbgnet.errors import InputError, ModelFileError
from pbgnet.estimators.persistence import to_model_file
from pbgnet.records import to_json
from pbgnet.storage import read_model_file
from pbgnet.storage.model_file import VERSION, validated
from pbgnet.verify import verify

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def migrated(name):
    return validated(to_model_file(pbgnet.load(path_of(name))))


def failed(file, name):
    return {check.name for check in verify(file, *rows_of(name)).checks if not check.ok}


@pytest.mark.parametrize("name", sorted(path.stem for path in FOLDER.glob("*.pbg")))
def test_migration_loses_nothing(name, tmp_path):
    old, model = read_model_file(path_of(name)), pbgnet.load(path_of(name))
    pbgnet.save(model, tmp_path / "again.pbg")
    new, again = read_model_file(tmp_path / "again.pbg"), pbgnet.load(tmp_path / "again.pbg")
    assert (old.version, new.version) == (1, VERSION)
    assert {key: array.tobytes() for key, array in new.tensors.items()} == {
        k: a.tobytes() for k, a in old.tensors.items()
    }
    recorded = old.header["certificate"]
    assert (again.certificate_ and as_format1(again.certificate_)) == recorded
    assert (again.search_results_, again.history_.to_dict("records")) == (old.header["search"], old.header["history"])
    assert (new.header["posterior"]["prior"], again.seed_) == (old.header["prior"], old.header["seed"])
    assert all(new.header["fit"][key] == old.header["data"][key] for key in ("rows", "fingerprint"))
    for now, before in zip(new.header["schema"]["columns"] or (), old.header["columns"] or (), strict=True):
        assert before.items() <= now.items()
    assert new.header["fit"]["release"] == "0.1.0"
    assert repr(again.get_params()) == repr(model.get_params())


@pytest.mark.parametrize("name", CERTIFIED)
def test_a_format_1_file_verifies_after_it_is_saved_again(name):
    assert failed(migrated(name), name) == set()


def test_migration_mends_no_false_bound():
    for field in ("bound", "prediction_bound", "holdout_bound", "tandem_bound"):
        file = editable("deployed-prior")
        file.header["certificate"][field] *= 0.9
        assert file.header["certificate"][field] in [claim.bound for claim in file.parsed().certificate.claims]
        assert failed(file, "sign"), field


@pytest.mark.parametrize("name", ["table", "gaussian"])
def test_every_number_of_every_claim_matters(name):
    original = migrated(name)
    for place, file in each_number_nudged(original):
        assert failed(file, name), place


def test_a_claim_cannot_take_a_larger_delta_or_a_rivals_share():
    original = migrated("table")
    model = pbgnet.load(path_of("table"))
    c = model.certificate_
    for delta, priors, check in ((0.5, c.priors, "confidence"), (c.delta, 1, "priors")):
        measured = pbgnet.bounds.Measurement(0.1, 1.0, c.n, holdout_errors=c.holdout_errors)
        forged = pbgnet.bounds.certify(measured, delta, priors=priors).holdout_claim
        file = editable(original)
        file.header["certificate"]["claims"][-1] = to_json(forged)
        assert forged.bound < c.holdout_bound and check in failed(file, "table")


@pytest.mark.parametrize(
    ("place", "value", "reason"),
    [
        ("certificate.claims", lambda claims: claims[1:], "one measured Gibbs claim"),
        ("certificate.claims", lambda claims: [claims[0], *claims[2:]], "no claim about its own predictions"),
        ("certificate.claims.3.predictor", "average", "does not cover the error of 'average'"),
        ("certificate.claims.1.risk", "regret", "only a later release knows"),
        ("certificate.claims.0.evidence.kl", -1, r"header\.certificate\.claims\[0\]\.evidence\.kl is -1"),
        ("fit.seed", 1.5, r"header\.fit\.seed is 1\.5"),
        ("schema.columns.1.kind", "colour", "must be one of 'number'"),
        ("posterior.layers", lambda rest: [{"kind": "hog", "shape": [1, 2, 2]}, *rest], "backbone does not fit"),
        ("posterior.layers", lambda rest: rest * 2, "not a backbone and an encoder"),
        ("posterior.layers", [{"kind": "forest"}], "'forest'"),
        ("posterior.arrays", {}, "must be left out"),
        ("posterior", None, "unknown array"),
    ],
)
def test_a_bad_header_is_named(tmp_path, place, value, reason):
    file = migrated("table")
    put(file.header, place, value)
    with pytest.raises(ModelFileError, match=reason):
        read_model_file(write_unchecked(file, tmp_path / "bad.pbg", VERSION))


@pytest.mark.parametrize("scaler", [StandardScaler(with_mean=False), RobustScaler(quantile_range=(10, 90))])
def test_a_model_with_a_scaler_is_fitted_again_as_it_was(scaler, tmp_path):
    X, y = blobs()
    candidates = [{}, {"preprocessor": MinMaxScaler((-1, 1)), "hidden_layer_sizes": (2,)}]
    model = pbgnet.PBGNetClassifier((), preprocessor=scaler, candidates=candidates, **QUICK).fit(X, y)
    pbgnet.save(model, tmp_path / "m.pbg")
    again = clone(pbgnet.load(tmp_path / "m.pbg"))
    assert again.preprocessor.get_params() == scaler.get_params()
    assert again.fit(X, y).certificate_ == model.certificate_


@pytest.mark.full_size
def test_a_format_1_scaler_is_fitted_again():
    model = pbgnet.load(path_of("scaler"))
    assert isinstance(model.preprocessor, StandardScaler)
    assert clone(model).fit(*rows_of("sign")).certificate_.gibbs_bound < 1.03 * model.certificate_.gibbs_bound


def test_an_object_that_no_file_holds_is_asked_for(tmp_path):
    backbone = nn.Flatten()
    source = pbgnet.PBGNetClassifier((), backbone=backbone, **QUICK).fit(*images(seed=1))
    model = pbgnet.PBGNetClassifier(prior=source, **QUICK).fit(*images())
    pbgnet.save(model, tmp_path / "m.pbg")
    loaded = pbgnet.load(tmp_path / "m.pbg", backbone=backbone)
    with pytest.raises(InputError, match=r"prior was a PBGNetClassifier.*set_params\(prior="):
        clone(loaded).fit(*images())
    assert loaded.set_params(prior=source).fit(*images()).certificate_ == model.certificate_


def test_a_model_loads_and_saves_without_torch():
    code = """
import json, sys
sys.modules["torch"] = sys.modules["sklearn"] = None
from pbgnet.storage.model_file import ModelFile
from pbgnet.storage import read_model_file
print(json.dumps(ModelFile.of(read_model_file(sys.argv[1]).parsed()).header["certificate"]))
"""
    done = subprocess.run([sys.executable, "-c", code, path_of("table")], capture_output=True, text=True)
    assert json.loads(done.stdout) == migrated("table").header["certificate"], done.stderr
