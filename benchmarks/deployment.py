"""What a deployed network costs and gives, as ratios taken in one run. Run it with no other job on the machine.

python benchmarks/deployment.py [--screening CSV]
"""

import argparse
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import make_blobs
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from timing import medians, ms, print_machine, report

import pbgnet
from pbgnet import CertifiedClassifier, PBGNetClassifier


def fitted(X, y, hidden="auto", seed=0):
    model = CertifiedClassifier() if hidden == "auto" else PBGNetClassifier(hidden)
    return model.set_params(random_state=seed, verbose=False).fit(X, y)


def many_classes(folder):
    X, y = make_blobs(4000, 20, centers=100, cluster_std=4.0, random_state=0)
    forest = RandomForestClassifier(100, random_state=0).fit(X, y)
    # The default may choose the linear model, so the wider one is measured too.
    for name, hidden in (("default", "auto"), ("256 hidden units", (256,))):
        model = fitted(X, y, hidden)
        ours, theirs = medians(lambda model=model: model.predict(X), lambda: forest.predict(X))
        task = f"100 classes, 4,000 × 20, {name}"
        report(f"{task}: `predict`, over a 100-tree forest's", f"{ours / theirs:.2f}×", f"{ms(ours)} and {ms(theirs)}")
        pbgnet.save(model, folder / "classes.pbg")
        start = time.perf_counter()
        assert pbgnet.verify.verify(folder / "classes.pbg", X, y).ok
        report(f"{task}: `verify`", f"{time.perf_counter() - start:.1f} s", "one run")


def one_wide_row(folder):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 5000))).add_prefix("x")
    model = fitted(frame, frame["x0"] > 0)
    frame[:1].to_csv(folder / "row.csv", index=False)
    rows = {"sliced from the table": frame[:1], "from `read_csv`": pd.read_csv(folder / "row.csv")}
    for name, row in rows.items():
        report(f"One row of 5,000 columns, {name}", ms(*medians(lambda row=row: model.predict(row))), "median")


def probabilities(path):
    """The last column holds the labels, of which the rarer is the positive."""
    frame = pd.read_csv(path)
    X, y, losses = frame.iloc[:, :-1], frame.iloc[:, -1] == frame.iloc[:, -1].value_counts().idxmin(), []
    for seed in range(3):
        train, test = train_test_split(np.arange(len(y)), random_state=seed)
        ours, numbers = fitted(X.iloc[train], y[train], seed=seed).predict_proba(X.iloc[test]), pd.get_dummies(X)
        rival = make_pipeline(SimpleImputer(), StandardScaler(), LogisticRegression()).fit(
            numbers.iloc[train], y[train]
        )
        theirs = rival.predict_proba(numbers.iloc[test])
        losses.append(
            [log_loss(y[test], ours), log_loss(y[test], theirs), *(np.median(p[y[test], 1]) for p in (ours, theirs))]
        )
    ours, theirs, our_median, their_median = np.mean(losses, 0)
    detail = f"{ours:.4f} and {theirs:.4f}; medians among the positives {our_median:.2f} and {their_median:.2f}"
    report(f"Test log loss on `{path.stem}`, over logistic regression's", f"{ours / theirs:.2f}×", detail)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--screening", type=Path, help="a table with a rare class in its last column")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)  # some of these tasks have weak certificates
    print_machine()
    print("| Measure | Result | From |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for benchmark in (many_classes, one_wide_row):
            benchmark(Path(scratch))
    if arguments.screening:
        probabilities(arguments.screening)
