"""Files that release 0.1 wrote. Every later release must open them: never regenerate these."""

import json

import numpy as np
import pytest
from storage.model_files import CERTIFIED, FOLDER, MODELS, path_of, rows_of

import pbgnet
from pbgnet.verify import verify

EXPECTED = json.loads((FOLDER / "expected.json").read_text())


@pytest.mark.parametrize("name", MODELS)
def test_loads_and_predicts_the_same(name, tmp_path):
    pbgnet.save(pbgnet.load(path_of(name)), tmp_path / "again.pbg")
    X, expected = rows_of(name)[0][:16], EXPECTED[name]
    for model in map(pbgnet.load, (path_of(name), tmp_path / "again.pbg")):
        assert model.predict(X).tolist() == expected["predictions"]
        np.testing.assert_allclose(model.predict_proba(X), expected["probabilities"], atol=1e-7)
        assert (model.certificate_ and model.certificate_.gibbs_bound) == expected["bound"]


@pytest.mark.parametrize("name", CERTIFIED)
def test_verifies(name):
    assert verify(path_of(name), *rows_of(name)).failures == []
