import pytest
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.utils.estimator_checks import parametrize_with_checks

from pbgnet import (
    CertifiedClassifier,
    CertifiedRegressor,
    GaussianNetClassifier,
    PBGNetClassifier,
    PickToLearnClassifier,
    TanhMLPClassifier,
)


@pytest.mark.filterwarnings("ignore::pbgnet.errors.WeakCertificateWarning", "ignore::pbgnet.errors.DataWarning")
@parametrize_with_checks(
    [
        PBGNetClassifier(epochs=10, prior_epochs=40),
        PBGNetClassifier((), prior="random", epochs=30),
        GaussianNetClassifier((8,), epochs=10, prior_epochs=40, passes=3),
        TanhMLPClassifier((8,), epochs=200),
        PickToLearnClassifier(),
        CertifiedClassifier(),
        CertifiedClassifier(LogisticRegression()),
        CertifiedRegressor(Ridge(), coverage=None),  # the checks have too few rows for a coverage
        CertifiedRegressor(coverage=None),
    ]
)
def test_scikit_learns_checks_all_pass(estimator, check):
    if "sparse" in check.func.__name__:  # they fit once for each sparse format, and ask for no accuracy
        estimator = clone(estimator).set_params(
            **{name: 2 for name, value in estimator.get_params().items() if "epochs" in name and value}
        )
    check(estimator)
