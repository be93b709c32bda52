"""Text columns, as hashed n-grams and through a sentence encoder."""

import json

import numpy as np
import pandas as pd
import pytest
from samples import QUICK, notes

from pbgnet import CertifiedClassifier, GaussianNetClassifier, PBGNetClassifier, check, load, save
from pbgnet.cli import main
from pbgnet.errors import DataWarning, InputError, VoidCertificateError
from pbgnet.export import export_onnx
from pbgnet.report import write_report
from pbgnet.tables.texts import count_ngrams
from pbgnet.verify import verify

pytestmark = pytest.mark.filterwarnings("ignore:Left out column 'id'")

MODELS = {
    "ensemble": CertifiedClassifier,
    "learned prior": lambda: PBGNetClassifier(**QUICK),
    "random prior": lambda: PBGNetClassifier(prior="random", epochs=100),
    "vote": lambda: GaussianNetClassifier((), deploy="posterior", **QUICK),
}


def test_the_hashes_are_part_of_the_format():
    """By MurmurHash3's 32 bits with seed 0: "foo" is −156908512, and "hello" is 613153351."""
    characters, words = count_ngrams(["foo", "hello hello", ""], 1 << 14)
    assert words[[0]].indices.tolist() == [156908512 % (1 << 14)] and characters[0, 156908512 % (1 << 14)] == 1
    assert words[1, 613153351 % (1 << 14)] == 1 + np.log(2) and characters[[2]].nnz == 0


@pytest.mark.parametrize("name", MODELS)
def test_text_is_learned_saved_verified_and_exported(tmp_path, name):
    (X, y), (new, truth) = notes(300), notes(50, seed=1)
    X.loc[[3, 4], "note"] = [None, "NA"]
    model = MODELS[name]().set_params(random_state=0).fit(X, y)
    assert [column.kind for column in model.model_.schema.columns][-2:] == ["text", "ignored"]
    save(model, tmp_path / "m.pbg")
    assert model.score(new, truth) > 0.75 and verify(tmp_path / "m.pbg", X, y).failures == []
    assert np.array_equal(load(tmp_path / "m.pbg").predict_proba(new), model.predict_proba(new))
    np.testing.assert_allclose(model.predict_proba(new[:1]), model.predict_proba(new)[:1], atol=1e-9)
    runtime = pytest.importorskip("onnxruntime")
    for text_categories in (False, True):
        exported = export_onnx(model, X, y, tmp_path / "m.onnx", text_categories=text_categories)
        (labels,) = runtime.InferenceSession(str(tmp_path / "m.onnx")).run(["label"], exported.inputs(new))
        assert labels.tolist() == exported.predict(new).tolist()


def test_no_file_holds_a_users_words(tmp_path):
    X, y = notes()
    model = PBGNetClassifier(**QUICK).fit(X, y)
    save(model, tmp_path / "m.pbg")
    write_report(tmp_path / "m.pbg", tmp_path / "page.html")
    for name in ("m.pbg", "page.html"):
        assert not any(word in (tmp_path / name).read_bytes() for word in (b"parcel", b"arrived", b"u0-1"))


def test_an_absent_text_column_is_refused():
    X, y = notes()
    with pytest.raises(InputError, match="lacks the column 'note'"):
        PBGNetClassifier(**QUICK).fit(X, y).predict(X.drop(columns="note"))


def test_a_frame_with_two_texts_verifies_against_its_csv(tmp_path, capfd):
    X, y = notes()
    X = X.assign(reply=notes(seed=1)[0]["note"] + '\r\n "Thanks" ')
    X.loc[5, "note"] = "1,5"
    save(PBGNetClassifier(**QUICK).fit(X, y), tmp_path / "m.pbg")
    X.assign(y=y).to_csv(tmp_path / "rows.csv", index=False)
    for command in ("verify", "predict"):
        with pytest.raises(SystemExit, match="0"):
            main([command, str(tmp_path / "m.pbg"), str(tmp_path / "rows.csv")])
    assert capfd.readouterr().out.splitlines()[-len(y) :] == list(y)


@pytest.fixture(scope="module")
def encoder():
    pytest.importorskip("transformers")
    try:
        # Asked without any of our code, so that a broken loader cannot pass for a missing hub.
        hub = pytest.importorskip("huggingface_hub")
        hub.hf_hub_download("sentence-transformers/all-MiniLM-L6-v2", "model.safetensors")
    except OSError as error:
        pytest.skip(f"the model hub is out of reach: {error}")
    return "sentence-transformers/all-MiniLM-L6-v2"


def test_a_sentence_encoder_knows_words_that_no_row_had(tmp_path, encoder):
    things, y = ["dog", "train", "horse", "truck", "sheep", "bicycle", "cat", "bus"] * 15, ["animal", "vehicle"] * 60
    X = pd.DataFrame({"note": [f"I saw a {thing} on day {k}" for k, thing in enumerate(things)], "size": 1.5})
    model = CertifiedClassifier(backbone=encoder, random_state=0).fit(X[["note"]], y)
    save(model, tmp_path / "m.pbg")
    new = pd.DataFrame({"note": ["I saw a puppy on day 3", "I saw a car on day 3"]})
    assert list(load(tmp_path / "m.pbg").predict(new)) == ["animal", "vehicle"]
    assert verify(tmp_path / "m.pbg", X, y).failures == [] and (tmp_path / "m.pbg").stat().st_size < 3e6
    with pytest.raises(InputError, match="pretrained encoder"):
        export_onnx(model, X, y, tmp_path / "m.onnx")
    with pytest.raises(InputError, match="seems to have none"):
        model.fit(X[["size"]], y)


def test_a_model_keeps_the_pooling_that_it_was_certified_with(tmp_path, encoder):
    import transformers

    for kind in (transformers.AutoModel, transformers.AutoTokenizer):
        kind.from_pretrained(encoder).save_pretrained(tmp_path / "local")
    save(PBGNetClassifier((), backbone=tmp_path / "local", **QUICK).fit(*notes(40)), tmp_path / "m.pbg")
    before = load(tmp_path / "m.pbg").predict_proba(notes(9)[0])
    (tmp_path / "local" / "1_Pooling").mkdir()
    (tmp_path / "local" / "1_Pooling" / "config.json").write_text(json.dumps({"pooling_mode_cls_token": True}))
    assert np.array_equal(load(tmp_path / "m.pbg").predict_proba(notes(9)[0]), before)


def test_one_network_leaves_out_a_text_that_tells_nothing():
    X, _ = notes(400)
    with pytest.warns(DataWarning) as caught:
        model = PBGNetClassifier(prior="random", **QUICK).fit(X, X["size"] > 50)
    assert any("'note': its text shows no link" in str(each.message) for each in caught)
    assert model.model_.posterior.architecture.sizes[0] < 100


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("change", [lambda X: X.assign(note="edited"), lambda X: X])
def test_rows_that_a_model_saw_are_known_without_their_text(change):
    X, y = notes()
    source = PBGNetClassifier(**QUICK).fit(X, y)
    with pytest.raises(VoidCertificateError, match="these rows"):
        PBGNetClassifier(prior=source, **QUICK).fit(change(X), y)
    with pytest.raises(VoidCertificateError, match="fitted on these rows"):
        check(source, change(X), y)
    assert PBGNetClassifier(prior=source, **QUICK).fit(change(notes(seed=1)[0]), y).certificate_


def test_two_text_columns_may_share_a_name():
    X, y = notes()
    X = pd.concat([X["note"], X["note"].str.upper()], axis=1)
    assert CertifiedClassifier(random_state=0).fit(X, y).score(X, y) == 1
