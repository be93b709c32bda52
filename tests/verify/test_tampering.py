"""Changes that a checksum cannot see, since whoever made them can redo it."""

import numpy as np
import pytest
from storage.model_files import CERTIFIED, as_format1, editable, path_of, put, rows_of, write_unchecked

from pbgnet.bounds import Measurement, certify
from pbgnet.errors import InputError
from pbgnet.tables.fingerprint import fingerprint
from pbgnet.verify import noise, verify


def failed(file, X, y):
    return {check.name for check in verify(file, X, y).checks if not check.ok}


def recertify(header, **changes):
    """Change recorded values, and redo the ledger and every bound to match."""
    c = header["certificate"] | changes
    names = ("kl", "n", "terms", "output_error", "tandem_risk", "holdout_errors", "baseline_risk")
    measured = Measurement(c["empirical_risk"], **{name: c[name] for name in names})
    options = {name: c[name] for name in ("priors", "scale_index", "rule")}
    header["certificate"] = as_format1(certify(measured, c["delta"], **options))


@pytest.mark.parametrize("name", CERTIFIED)
def test_every_array_of_the_network_matters(name, tmp_path):
    for array in editable(name).tensors:
        if array.startswith("network."):
            file = editable(name)
            file.tensors[array].reshape(-1)[0] += 0.05
            assert "KL" in failed(write_unchecked(file, tmp_path / "changed.pbg"), *rows_of(name)), array


@pytest.mark.parametrize("name", CERTIFIED)
def test_every_recorded_number_matters(name):
    for key, value in editable(name).header["certificate"].items():
        if isinstance(value, int | float) and value:
            file = editable(name)
            lowered = value + 1 if isinstance(value, int) else value * (0.5 if key == "output_error" else 1 - 1e-5)
            file.header["certificate"][key] = lowered
            assert failed(file, *rows_of(name)), key


@pytest.mark.parametrize(
    ("name", "changes", "check"),
    [
        ("sign", {"kl": 0.0}, "KL"),
        ("sign", {"empirical_risk": 0.01}, "empirical risk"),
        ("sign", {"tandem_risk": 0.01}, "tandem risk"),
        ("sign", {"n": 160}, "n"),
        ("sign", {"output_error": 0.0}, "output error"),
        ("sign", {"rule": "pairwise"}, "rule"),
        ("sign", {"holdout_errors": 0}, "hold-out errors"),
        ("deep-sign", {"holdout_errors": 10}, "hold-out errors"),
        ("multi-class", {"terms": None}, "terms"),
        ("multi-class", {"terms": 96 * 30}, "empirical risk"),
        ("gaussian", {"scale_index": None}, "scale index"),
        ("gaussian", {"scale_index": 1000}, "prior's gap from its scale"),
        ("table", {"priors": 1}, "priors"),
    ],
)
def test_a_certificate_that_agrees_with_itself(name, changes, check):
    file = editable(name)
    recertify(file.header, **changes)
    assert failed(file, *rows_of(name)) == {check}


def test_one_sampled_error_fewer():
    file = editable("gaussian")
    c = file.header["certificate"]
    recertify(file.header, empirical_risk=c["empirical_risk"] - 1 / c["terms"])
    assert failed(file, *rows_of("gaussian")) == {"empirical risk"}


@pytest.mark.parametrize("name", ["sign", "gaussian"])
def test_a_random_prior_moved_onto_the_posterior(name):
    file = editable(name)
    file.tensors["network.layers.0.weight.prior_mean"] = file.tensors["network.layers.0.weight.mean"]
    kl = next(check.recomputed for check in verify(file, *rows_of(name)).checks if check.name == "KL")
    assert kl < file.header["certificate"]["kl"]
    recertify(file.header, kl=kl)
    assert failed(file, *rows_of(name)) == {"prior's gap from the seed"}


def test_weights_mirrored_about_the_prior_keep_the_kl_but_not_the_risk():
    file, name = editable("sign"), "network.layers.1.weight"
    file.tensors[f"{name}.mean"] = 2 * file.tensors[f"{name}.prior_mean"] - file.tensors[f"{name}.mean"]
    assert "empirical risk" in failed(file, *rows_of("sign"))


@pytest.mark.parametrize(
    ("name", "place", "value", "check"),
    [
        ("deep-sign", "seed", 4, "empirical risk"),
        ("deep-sign", "prior_rows", 0, "prior rows"),
        ("sign", "prior_rows", 0, "prior rows"),
        ("sign", "prior.scale", lambda scale: scale * 1.001, "prior's gap from the seed"),
        ("table", "certificate.ledger.0.delta", 0.05, "delta"),
        ("table", "certificate.ledger", lambda ledger: ledger[:1], "share: other priors that competed"),
        ("table", "search", lambda rows: [row for row in rows if row["outcome"] == "chosen"], "priors"),
        ("table", "columns.1.categories", lambda names: names[::-1], "empirical risk"),
    ],
)
def test_a_changed_header(name, place, value, check):
    file = editable(name)
    put(file.header, place, value)
    assert check in failed(file, *rows_of(name))


@pytest.mark.parametrize("part", ["cell", "label"])
def test_a_changed_row(part):
    file, (X, y) = editable("sign"), (array.copy() for array in rows_of("sign"))
    row = noise.bound_rows(file.parsed().fit, file.header["prior_rows"], None)[0]
    if part == "cell":
        X[row] *= -1
    else:
        y[row] = 1 - y[row]
    assert failed(file, X, y) == {"fingerprint"}
    file.header["data"]["fingerprint"] = fingerprint(X, y)
    assert "empirical risk" in failed(file, X, y)


def test_other_data_fails_and_unusable_data_raises():
    path, (X, y) = path_of("sign"), rows_of("sign")
    assert failed(path, X[1:], y[1:]) == {"rows"}
    assert failed(path, X[::-1], y[::-1]) == {"fingerprint"}
    assert failed(path, X, np.where(y, y, 7)) == {"labels"}
    for rows, labels, reason in ((X[:, :2], y, "rows of shape"), (X, y[1:], "one label"), (X, None, "one label")):
        with pytest.raises(InputError, match=reason):
            verify(path, rows, labels)
    with pytest.raises(InputError, match="no certificate"):
        verify(path_of("tanh"), *rows_of("tanh"))


def test_the_verdict_names_both_values_and_its_own_limits():
    file = editable("deep-sign")
    bound, file.header["certificate"]["bound"] = file.header["certificate"]["bound"], 0.125
    verdict = verify(file, *rows_of("deep-sign"))
    assert not verdict and f"bound: recorded 0.125, recomputed {str(bound)[:8]}" in str(verdict)
    assert "the learned prior saw the prior rows alone" in verdict.unchecked
