import warnings

import numpy as np
import pandas as pd
import pytest

from pbgnet import GaussianNetClassifier, PBGNetClassifier


@pytest.fixture(scope="session")
def hostile():
    """Names that would be markup, a template or mathtext if they did not stay text."""
    return {
        "columns": ["<script>document.title='x'</script>", '"><img src=x>', r"$\frac{$ {{ 7*7 }} &amp;", "W" * 300],
        "left out": "</table><h1>\u202eid",
        "labels": ["</li><b>no</b>", "$x^$" + "y" * 200],
    }


@pytest.fixture(scope="session")
def models(hostile):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 4))
    y = (X[:, 0] + 0.2 * rng.normal(size=600) > 0).astype(int)
    frame = pd.DataFrame(X, columns=hostile["columns"])
    frame[hostile["columns"][1]] = rng.choice(["<i>a</i>", "b" * 200], 600)
    frame[hostile["left out"]] = 1.0
    small = {"prior": "learned", "prior_fraction": 0.5, "epochs": 20}
    small |= {"delta": 0.05, "random_state": 0}
    search = [{"hidden_layer_sizes": ()}, {"hidden_layer_sizes": (3,), "learning_rate": 0.02}]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return {
            "table": PBGNetClassifier(
                (), candidates=search, column_types={hostile["left out"]: "ignored"}, **small
            ).fit(frame, np.array(hostile["labels"])[y]),
            "sampled": GaussianNetClassifier((3,), deploy="posterior", passes=4, **small).fit(X, y + (X[:, 0] > 1)),
            "weak": PBGNetClassifier((), **small | {"prior": "random"}).fit(X[:60, 1:], y[:60]),
            "linear": PBGNetClassifier((), objective="linear", **small).fit(X, y),
            "prior": PBGNetClassifier((), deploy="prior", **small).fit(X, y),
        }
