"""A model knows the rows and the groups that it was fitted on, and gives none of them away."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from samples import QUICK, blobs, visits
from scipy import sparse

import pbgnet
from pbgnet import PBGNetClassifier
from pbgnet.errors import VoidCertificateError
from pbgnet.tables.seen import Seen

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.mark.parametrize("columns", [3, 30])
def test_a_few_of_the_rows_are_known_however_they_were_rounded(columns, tmp_path):
    (X, y), (new, truth) = blobs(10_000, columns), blobs(600, columns, seed=1)
    pbgnet.save(PBGNetClassifier((), **QUICK | {"epochs": 1, "prior_epochs": 1}).fit(X, y), tmp_path / "m.pbg")
    model = pbgnet.load(tmp_path / "m.pbg")
    assert "would notice many such rows" in " ".join(pbgnet.check(model, new, truth).certificate.assumptions)
    for rows, labels in [
        (X[:300], y[:300]),
        (X[-60:].round(4), y[-60:]),
        (sparse.csr_array(X[:100].astype(np.float32)), y[:100]),
        (np.vstack([new, X[:300]]), np.r_[truth, y[:300]]),
    ]:
        with pytest.raises(VoidCertificateError, match="fitted on these rows"):
            pbgnet.check(model, rows, labels)
        with pytest.raises(VoidCertificateError, match="fitted on these rows"):
            PBGNetClassifier(prior=model).fit(rows, labels)


@pytest.mark.parametrize(
    "draw",
    [lambda r, n: r.normal(size=(n, 2)), lambda r, n: r.poisson(2.0, (n, 5)), lambda r, n: r.integers(2, size=(n, 3))],
)
def test_new_rows_pass_also_where_rows_repeat_by_chance(draw):
    rng = np.random.default_rng(0)
    seen = Seen.of([draw(rng, 3000)], None, None, copied=False)
    assert not any(
        seen.share_of_rows(groups=None, views=[draw(rng, rows)]) for rows in (30, 300, 10_000) for _ in range(20)
    )
    assert seen.rows[0].size <= 1.45 * 3000


def test_new_visits_of_known_patients_are_refused():
    X, y = visits()
    model = PBGNetClassifier((), **QUICK).fit(X, y, groups="patient")
    later = X.assign(a=X["a"] + 1, b=X["b"] - 1)
    with pytest.raises(VoidCertificateError, match="fitted on these groups"):
        pbgnet.check(model, later, y)
    with pytest.raises(VoidCertificateError, match="fitted on these groups"):
        PBGNetClassifier(prior=model).fit(later, y, groups="patient")


def test_a_model_from_elsewhere_rests_on_the_users_word():
    X, y = blobs()
    assert "never saw these rows is the user's word" in str(pbgnet.check(lambda rows: rows[:, 1] > 1, X, y == 1))


def test_an_old_file_knows_its_rows_until_it_is_saved_again(tmp_path):
    folder = Path(__file__).parents[1] / "storage/format2"
    model, frame = pbgnet.load(folder / "drawn.pbg"), pd.read_csv(folder / "blobs.csv")[:100]
    with pytest.raises(VoidCertificateError, match="fitted on these rows"):
        pbgnet.check(model, frame, frame["label"])
    pbgnet.save(model, tmp_path / "m.pbg")
    assert b"row_sample" not in (tmp_path / "m.pbg").read_bytes()
    assert "never saw these rows is the user's word" in str(pbgnet.check(tmp_path / "m.pbg", frame, frame["label"]))
