"""A model file and its export hold no id, and no value of a single row."""

import json
import re
import uuid
import warnings

import numpy as np
import onnx
import pandas as pd
import pytest
from safetensors import safe_open
from sklearn.linear_model import Ridge

from pbgnet import CertifiedRegressor, GaussianNetClassifier, PBGNetClassifier, save
from pbgnet.ensemble.numbers import TrainRegressors
from pbgnet.errors import DataWarning
from pbgnet.export import export_onnx
from pbgnet.predictors.ensemble import Ensemble, Forest
from pbgnet.tables.inference import infer_columns
from pbgnet.tables.texts import count_ngrams, rarity
from pbgnet.training.encoders import Style, coarse, fit_encoder

ROWS = 501  # the prior rows are then odd in number, so that a median is one row's value


def people(rows=ROWS):
    """Incomes and salaries are so far from zero, and so finely spread, that no weight is one by chance."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"income": rng.lognormal(13, 0.5, rows).round(2), "x": rng.normal(size=rows)})
    X["grade"] = rng.integers(1, 6, rows)
    X.loc[::100, "grade"] = rng.integers(700_000, 900_000, len(X[::100]))
    return X, (X.income / 3 + rng.normal(50_000, 9000, rows)).round(2).rename("salary")


def numbers_in(text):
    return np.array(re.findall(r"\d+\.?\d*(?:e[+-]?\d+)?", text), np.float64)


def stored_numbers(path):
    with safe_open(path, "np") as file:
        names = file.keys()
        return [numbers_in(json.dumps(file.metadata())), *(file.get_tensor(name) for name in names)]


def exported_numbers(path):
    model = onnx.load(path)
    attributes = [each for node in model.graph.node for each in node.attribute]
    tensors = [*model.graph.initializer, *(each.t for each in attributes if each.HasField("t"))]
    arrays = [*map(onnx.numpy_helper.to_array, tensors), *(np.array(each.floats) for each in attributes)]
    return [numbers_in(" ".join(each.value for each in model.metadata_props)), *arrays]


def given_away(arrays, secrets):
    """The secrets that some number matches as closely as float32 can. A round number is nobody's."""
    numbers = np.concatenate([np.abs(each).ravel().astype(np.float64) for each in arrays if each.dtype.kind in "fiu"])
    numbers = np.unique(numbers[numbers > 1000])
    return [each for each in secrets if each % 100 and np.any(np.abs(numbers - each) <= each * 2**-24)]


FITS = {
    "regression": lambda: CertifiedRegressor(random_state=0),
    "wrapped regressor": lambda: CertifiedRegressor(Ridge(), random_state=0),
    "default": lambda: PBGNetClassifier(random_state=0),
    "random prior": lambda: PBGNetClassifier(prior="random", random_state=0),
    "learned prior": lambda: PBGNetClassifier(prior="learned", hidden_layer_sizes=(4,), random_state=0),
    "gaussian": lambda: GaussianNetClassifier(random_state=0),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", FITS)
def test_no_number_in_a_file_or_its_export_is_one_rows_own(name, tmp_path):
    X, salary = people()
    y = salary if "regress" in name else salary > 200_000
    model = FITS[name]().fit(X, y)
    save(model.certificate_ if name == "wrapped regressor" else model, tmp_path / "model.pbg")
    arrays = stored_numbers(tmp_path / "model.pbg")
    if name != "wrapped regressor":
        export_onnx(model, X, y, tmp_path / "model.onnx")
        arrays += exported_numbers(tmp_path / "model.onnx")
    assert given_away(arrays, [*salary, *X.income, *X.grade[::100]]) == []


def forests(model, name):
    (ensemble,) = (layer for layer in model.model_.predictor.layers if isinstance(layer, Ensemble))
    return [each for each in ensemble.parts if isinstance(each.learner, Forest) and each.learner.name == name]


@pytest.mark.filterwarnings("ignore")
def test_no_threshold_of_boosting_is_a_rows_value_once_its_scale_is_undone():
    X, salary = people(1277)
    (member,) = forests(CertifiedRegressor(random_state=0).fit(X, salary), "boosted trees")
    thresholds = np.unique(member.arrays["value"][member.arrays["feature"] == 0])
    incomes = member.encoder.transform(X.to_numpy())[:, 0]
    assert len(thresholds) > 20
    assert not np.isin(thresholds, incomes).any()


@pytest.mark.filterwarnings("ignore")
def test_a_leaf_of_one_persons_rows_does_not_hold_their_salary(monkeypatch):
    seen, fit = [], TrainRegressors.fit
    monkeypatch.setattr(TrainRegressors, "fit", lambda self, prior, rate: seen.append(prior) or fit(self, prior, rate))
    X, salary = people(200)
    person = np.repeat(np.arange(200), 5)
    model = CertifiedRegressor(random_state=0).fit(X.iloc[person], salary.to_numpy()[person], groups=person)
    (member,) = forests(model, "extra trees")
    leaves = member.arrays["value"][member.arrays["feature"] < 0].astype(np.float64)
    # A reader of the file can work out the centre and the scale.
    prior = np.array(seen[0].labels)
    centre = np.median(rounded := coarse(prior, seen[0].people))
    scale = np.abs(rounded - centre).mean() * np.sqrt(np.pi / 2)
    undone = leaves * member.learner.trees * scale + centre
    assert np.mean(np.abs(undone - undone.round(-3)) < 0.1) > 0.5


def test_an_encoder_of_a_wide_matrix_holds_no_rows_value():
    cells = np.random.default_rng(0).lognormal(13, 0.5, (60, 200))
    assert given_away(fit_encoder(cells, None, Style()).arrays().values(), cells.ravel()) == []


def column_of(name, values, rows=600, declared=None):
    cells = pd.DataFrame({name: np.random.default_rng(0).choice(values, rows)})
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return infer_columns(cells, declared and {name: declared})[0]


CODES = np.random.default_rng(0).integers(10**9 * 4, 10**9 * 9, 30)
WORDS = [f"{a}{b}{c}" for a in "bdfgkmnprt" for b in ("ara", "elo", "imu", "ose", "uvi") for c in "lnrst"]


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("x", [f"{word}@example.org" for word in WORDS[:5]]),
        ("x", [f"+44 20 7946 0{k:03}" for k in range(8)]),
        ("x", [f"(415) 555-0{k:03}" for k in range(8)]),
        ("x", [str(uuid.UUID(int=int(code) ** 3)) for code in CODES]),
        ("x", [f"GB29 NWBK 6016 1331 92{k:02} 19" for k in range(8)]),
        ("x", [f"{first} {word}" for first in ("Anna", "Yusuf", "Peter", "Wei") for word in WORDS[:6]]),
        ("x", [f"ACC-{k:06}" for k in range(40)]),
        ("x", CODES),
        ("x", WORDS),
        ("surname", WORDS[:5]),
        ("CustomerName", WORDS[:5]),
        ("user", WORDS[:30]),
        ("device_id", WORDS[:30]),
        ("account_no", CODES % 100_000),
    ],
)
def test_a_column_of_ids_is_left_out_unless_it_is_declared(name, values):
    assert column_of(name, values).kind == "ignored"
    assert column_of(name, values, declared="category").categories


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("postcode", [f"{k:05}" for k in range(1000, 1150)]),
        ("postcode", [f"{k:05}-{k:04}" for k in range(1001, 1050)]),
        ("city", WORDS),
        ("make", ["Aston Martin", "Alfa Romeo", "Land Rover"]),
        ("x", WORDS[:60]),
        ("x", ["United States", "New Zealand", "South Africa"]),
        ("x", ["10000-19999", "20000-29999", "100000 - 200000"]),
        ("eyes", ["brown", "blue", "green"]),
        ("student", ["yes", "no"]),
        ("store_id", [1, 2, 3, 4]),
        ("household", list(range(1, 15))),
        ("x", 1_546_300_801 + 86_400 * np.arange(30)),
    ],
)
def test_a_good_feature_stays(name, values):
    column = column_of(name, values)
    assert column.kind == "number" or len(column.categories) >= min(len(values), 45)


def test_an_address_among_other_categories_is_not_kept():
    assert column_of("x", ["shop", "web", "post", "ann@example.org"]).categories == ("post", "shop", "web")


def test_the_pieces_of_an_address_in_sentences_get_no_weight():
    texts = ["please write to zqx@vwk.jy today"] * 9
    assert not rarity(texts, 1 << 20)[1, count_ngrams(["zqx vwk"], 1 << 20)[1].indices].any()
    assert rarity(texts, 1 << 20)[1, count_ngrams(["please write"], 1 << 20)[1].indices].all()


def test_neither_a_file_nor_its_export_holds_an_address(tmp_path):
    X, salary = people()
    X["contact"] = [f"{WORDS[k % 9]}@example.org" if k < 40 else f"{k}@example.org" for k in range(ROWS)]
    X["manager"] = [f"{WORDS[k % 7]}@example.org" for k in range(ROWS)]
    y = salary > 200_000
    with pytest.warns(DataWarning, match="Left out column"):
        model = PBGNetClassifier(random_state=0).fit(X, y)
    save(model, tmp_path / "model.pbg")
    export_onnx(model, X, y, tmp_path / "model.onnx")
    assert not any(b"example.org" in file.read_bytes() for file in tmp_path.iterdir())
