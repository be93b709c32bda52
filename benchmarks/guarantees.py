"""What the further guarantees cost on real data.

python benchmarks/guarantees.py DATA_DIR [--mapie ENV/bin/python]

DATA_DIR holds clinical/flchain.csv, clinical/pbcseq.csv and text/banking77.csv.gz. ENV has MAPIE, which runs apart.
"""

import argparse
import json
import subprocess
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import beta
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from pbgnet import CertifiedClassifier
from pbgnet.errors import TargetError

MISS_RATE, PRECISION, DELTA = 0.2, 0.95, 0.05

# It gets logistic regression's probabilities, and gives back a threshold for them, or null.
MAPIE = """
import json, sys, numpy as np
from mapie.risk_control import BinaryClassificationController, precision, recall
rows, name, level = np.load(sys.argv[1]), sys.argv[2], float(sys.argv[3])
risk = {"recall": recall, "precision": precision}[name]
controller = BinaryClassificationController(lambda p: np.hstack([1 - p, p]), risk, level, confidence_level=0.95)
controller.calibrate(rows["p"][:, None], rows["y"])
print(json.dumps(None if controller.best_predict_param is None else float(controller.best_predict_param)))
"""


def mapie_threshold(python, probabilities, positive, risk, level):
    with tempfile.TemporaryDirectory() as folder:
        np.savez(Path(folder) / "rows.npz", p=probabilities, y=positive.astype(int))
        command = [python, "-c", MAPIE, Path(folder) / "rows.npz", risk, str(level)]
        return json.loads(subprocess.run(command, capture_output=True, text=True, check=True).stdout)


def order_statistic_threshold(scores_of_positives):
    """The boldest threshold whose misses pass Clopper–Pearson."""
    ordered, n = np.sort(scores_of_positives), len(scores_of_positives)
    return ordered[max(k for k in range(n) if beta.ppf(1 - DELTA, k + 1, n - k) <= MISS_RATE)]


def screening(folder, mapie):
    X = pd.read_csv(folder / "clinical" / "flchain.csv")
    y, numbers = X.pop("label").to_numpy(), pd.get_dummies(X, drop_first=True).to_numpy(float)
    for_recall, for_precision = {}, {}
    for seed in range(10):
        train, test = train_test_split(np.arange(len(y)), test_size=0.25, random_state=seed)
        model = CertifiedClassifier(max_miss_rate={"died": MISS_RATE}, random_state=seed).fit(X.iloc[train], y[train])
        bound = train[model.bound_rows_]
        prior, died = np.setdiff1d(train, bound), y == "died"
        logistic = make_pipeline(SimpleImputer(strategy="median"), StandardScaler(), LogisticRegression())
        p = logistic.fit(numbers[prior], died[prior]).predict_proba(numbers)[:, 1]

        flags = {"pbgnet": model.predict(X.iloc[test]) == "died"}
        flags["Logistic regression"] = p[test] >= order_statistic_threshold(p[bound][died[bound]])
        cleared = {}
        try:
            model.set_params(max_miss_rate=None, min_precision={"alive": PRECISION}).fit(X.iloc[train], y[train])
            cleared["pbgnet"] = model.predict(X.iloc[test]) == "alive"
        except TargetError:
            cleared["pbgnet"] = None
        if mapie:
            name = "MAPIE, on that regression"
            threshold = mapie_threshold(mapie, p[bound], died[bound], "recall", 1 - MISS_RATE)
            flags[name] = None if threshold is None else p[test] >= threshold
            threshold = mapie_threshold(mapie, 1 - p[bound], ~died[bound], "precision", PRECISION)
            cleared[name] = None if threshold is None else 1 - p[test] >= threshold
        for name, flagged in flags.items():
            rates = [] if flagged is None else [(1 - flagged[died[test]].mean(), flagged[~died[test]].mean())]
            for_recall.setdefault(name, []).extend(rates)
        for name, said in cleared.items():
            rates = [] if said is None else [(1 - died[test][said].mean(), 1 - said[~died[test]].mean())]
            for_precision.setdefault(name, []).extend(rates)
    for headings, results in [
        (f"Deaths missed, at most {MISS_RATE:.0%} | Met | Missed | False alarms", for_recall),
        (f"Precision of `alive`, at least {PRECISION:.0%} | Met | Precision | Survivors missed", for_precision),
    ]:
        print(f"| {headings} |\n|---|---|---|---|")
        for name, rates in results.items():
            means = " | ".join(f"{mean:.2%}" for mean in np.mean(rates, 0)) if rates else " | "
            print(f"| {name} | {len(rates)} of 10 | {means} |")
        print(flush=True)


def patients(folder):
    X = pd.read_csv(folder / "clinical" / "pbcseq.csv")
    y, ids = X.pop("label"), X["patient"].unique().tolist()
    print("| Fitted | Mean bound | Mean error of a held-out patient | Splits covered |\n|---|---|---|---|")
    for name, groups in (("With groups", "patient"), ("Without", None)):
        results = []
        for seed in range(20):
            held = X["patient"].isin(train_test_split(ids, test_size=0.25, random_state=seed)[1])
            model = CertifiedClassifier(independent=groups is None, random_state=seed).fit(X[~held], y[~held], groups)
            errors = (y[held] != model.predict(X[held])).groupby(X["patient"][held]).mean()
            results.append((model.certificate_.prediction_bound, errors.mean()))
        bounds, errors = np.transpose(results)
        print(f"| {name} | {bounds.mean():.1%} | {errors.mean():.1%} | {np.sum(errors <= bounds)} of 20 |", flush=True)


def abstention(folder):
    rows = pd.read_csv(folder / "text" / "banking77.csv.gz")
    train, test = train_test_split(rows, test_size=0.25, random_state=0)
    model = CertifiedClassifier(max_answered_error=0.02, random_state=0).fit(train[["text"]], train["label"])
    answered, wrong = ~model.abstains(test[["text"]]), model.predict(test[["text"]]) != test["label"].to_numpy()
    print(
        f"\nbanking77: {answered.mean():.1%} of the test rows are answered, and {wrong[answered].mean():.2%} of those "
        f"wrongly. The certificate promises an answer to {1 - model.certificate_.claim('abstention').bound:.1%}."
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--mapie")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)
    screening(arguments.folder, arguments.mapie)
    patients(arguments.folder)
    abstention(arguments.folder)
