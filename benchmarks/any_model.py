"""Intervals and sets beside MAPIE's, at the same guarantee, and the speed of `pbgnet certify`.

python benchmarks/any_model.py DATA_DIR [intervals] [sets] [speed]

It needs `pip install mapie`. DATA_DIR holds regression/*.csv.gz, tables/letter.csv.gz and text/banking77.csv.gz.
"""

import argparse
import logging
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from mapie.classification import SplitConformalClassifier
from mapie.regression import ConformalizedQuantileRegressor, SplitConformalRegressor
from scipy.stats import binom, gmean
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.ensemble import GradientBoostingRegressor, HistGradientBoostingRegressor, RandomForestRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import train_test_split
from timing import medians, print_machine

from pbgnet import CertifiedClassifier, CertifiedRegressor

COVERAGE, DELTA, SPLITS = 0.9, 0.05, 3


def same_guarantee(rows):
    """The level at which MAPIE takes the order statistic that covers 90% with 95% confidence, and not on average."""
    return (rows - (binom.ppf(DELTA, rows, 1 - COVERAGE) - 1) - 0.5) / (rows + 1)


def mapie_intervals(train, calibration, X_test, seed):
    level = same_guarantee(len(calibration[1]))
    for kind in (GradientBoostingRegressor, HistGradientBoostingRegressor, RandomForestRegressor):
        model = kind(random_state=seed, **{"n_jobs": -1} if kind is RandomForestRegressor else {})
        peer = SplitConformalRegressor(model, level, prefit=False).fit(*train).conformalize(*calibration)
        yield f"split, {kind.__name__}", peer.predict_interval(X_test)[1][..., 0]
    for kind in (GradientBoostingRegressor, HistGradientBoostingRegressor):
        peer = ConformalizedQuantileRegressor(kind(loss="quantile", random_state=seed), level)
        found = peer.fit(*train).conformalize(*calibration).predict_interval(X_test, symmetric_correction=True)
        yield f"quantile, {kind.__name__}", found[1][..., 0]


def intervals(folder):
    print(
        "| Table | Width | Covered | MAPIE's best | Its width | Covered | Ratio | Seconds | MAPIE's five |\n"
        + "|---" * 9
        + "|"
    )
    ratios, totals = [], np.zeros(2)
    for path in sorted(folder.glob("regression/*.csv.gz")):
        X = pd.read_csv(path)
        y, numbers = X.pop("target").to_numpy(), pd.get_dummies(X).to_numpy(float)
        found, seconds = {}, np.zeros(2)
        for seed in range(SPLITS):
            train, test = train_test_split(np.arange(len(y)), test_size=0.25, random_state=seed)
            start = time.perf_counter()
            model = CertifiedRegressor(random_state=seed, verbose=False).fit(X.iloc[train], y[train])
            ends, between = {"ours": model.predict_interval(X.iloc[test])}, time.perf_counter()
            bound = train[model.bound_rows_]
            prior = np.setdiff1d(train, bound)
            ends |= mapie_intervals((numbers[prior], y[prior]), (numbers[bound], y[bound]), numbers[test], seed)
            seconds += np.array([between - start, time.perf_counter() - between]) / SPLITS
            for name, (low, high) in ((name, each.T) for name, each in ends.items()):
                found.setdefault(name, []).append((np.mean(high - low), np.mean((low <= y[test]) & (y[test] <= high))))
        means = {name: np.mean(each, 0) for name, each in found.items()}
        ours, best = means.pop("ours"), min(means, key=lambda name: means[name][0])
        ratios.append(ours[0] / means[best][0])
        totals += seconds
        figures = f"{ours[0]:.4g} | {ours[1]:.1%} | {best} | {means[best][0]:.4g} | {means[best][1]:.1%}"
        print(
            f"| {path.name.split('.')[0]} | {figures} | {ratios[-1]:.2f} | {seconds[0]:.1f} | {seconds[1]:.1f} |",
            flush=True,
        )
    print(
        f"\nThe widths' ratio is {gmean(ratios):.3f} by geometric mean, in {totals[0] / totals[1]:.2f} of the time.\n"
    )


class Scores(ClassifierMixin, BaseEstimator):
    """Its rows are probabilities already, so that both sides get the same scores."""

    def fit(self, X, y):
        self.classes_, self.n_features_in_ = np.arange(X.shape[1]), X.shape[1]
        return self

    def predict_proba(self, X):
        return np.asarray(X)

    def predict(self, X):
        return np.argmax(X, 1)


def sets(folder):
    print("| Table | Coverage by | Classes in a set | Covered |\n|---|---|---|---|")
    for path in (folder / "tables/letter.csv.gz", folder / "text/banking77.csv.gz"):
        X = pd.read_csv(path)
        y = pd.factorize(X.pop("label"), sort=True)[0]
        train, test = train_test_split(np.arange(len(y)), test_size=0.25, random_state=0)
        model = CertifiedClassifier(coverage=COVERAGE, random_state=0, verbose=False).fit(X.iloc[train], y[train])
        bound, p = train[model.bound_rows_], model.predict_proba(X)
        scores = Scores().fit(p, y)
        frozen = CertifiedClassifier(
            FrozenEstimator(scores), coverage=COVERAGE, independent=True, pretrained_on="other data"
        )
        found = {
            "pbgnet": model.predict_set(X.iloc[test]),
            "pbgnet, rows taken as independent": frozen.fit(p[bound], y[bound]).predict_set(p[test]),
        }
        for score in ("lac", "aps"):
            peer = SplitConformalClassifier(scores, same_guarantee(len(bound)), score, random_state=0)
            found[f"MAPIE, {score}"] = peer.conformalize(p[bound], y[bound]).predict_set(p[test])[1][..., 0]
        for name, held in found.items():
            covered = held[np.arange(len(test)), y[test]].mean()
            print(f"| {path.name.split('.')[0]} | {name} | {held.sum(1).mean():.4f} | {covered:.2%} |", flush=True)
    print()


def speed(folder):
    rng = np.random.default_rng(0)
    spam = rng.random(1_000_000) < 0.3
    p = 1 / (1 + np.exp(-1.5 * rng.normal(size=len(spam)) - np.where(spam, 2, -2)))
    columns = {"label": np.where(spam, "spam", "ham"), "answer": np.where(p > 0.5, "spam", "ham"), "score": p}
    print("| A million rows | Seconds | pandas reads them in | Ratio |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        pd.DataFrame(columns).to_csv(path := Path(scratch) / "answers.csv", index_label="id")

        def python(*arguments):
            return lambda: subprocess.run([sys.executable, *arguments], check=True, capture_output=True)

        for flags in (
            "--prediction answer",
            "--score score --max-miss-rate spam=0.05",
            "--score score --coverage 0.95",
        ):
            ours, reading = medians(
                python("-m", "pbgnet", "certify", path, "--truth", "label", *flags.split()),
                python("-c", f"import pandas; pandas.read_csv({str(path)!r})"),
                rounds=5,
            )
            print(f"| `{flags}` | {ours:.2f} | {reading:.2f} | {ours / reading:.1f} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("parts", nargs="*", default=["intervals", "sets", "speed"])
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)
    logging.disable(logging.INFO)
    print_machine()
    for part in arguments.parts:
        {"intervals": intervals, "sets": sets, "speed": speed}[part](arguments.folder)
