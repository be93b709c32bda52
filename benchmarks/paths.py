"""The default model beside LightGBM with 500 trees, and then every command and public function.

python benchmarks/paths.py [peer] [functions] [commands]

The first part needs the peer: pip install lightgbm
"""

import subprocess
import sys
import tempfile
import time
import warnings
from contextlib import chdir

import numpy as np
import onnxruntime
import pandas as pd
from sklearn.datasets import make_classification, make_friedman1
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from timing import medians, ms, print_machine, report

import pbgnet
from pbgnet import CertifiedClassifier, CertifiedRegressor, GaussianNetClassifier, PBGNetClassifier
from pbgnet.export import export_onnx
from pbgnet.report import write_report

SIZES = (1000, 50_000)
NEW_ROWS = 4  # times as many as the training rows
SEEDED = {"random_state": 0, "verbose": False}


def table(rows, numbers=False):
    """Twenty numbers and one category: the training rows and their targets, and then new ones."""
    count, rng = rows * (1 + NEW_ROWS), np.random.default_rng(0)
    kinds = rng.integers(8, size=count)
    if numbers:
        X, y = make_friedman1(count, 20, noise=1, random_state=0)
        y = y + kinds / 2
    else:
        X, y = make_classification(count, 20, n_informative=10, n_clusters_per_class=4, flip_y=0.05, random_state=0)
        y = y | ((kinds == 0) & (rng.random(count) < 0.3))
    X = pd.DataFrame(X.round(5)).add_prefix("x").assign(kind=pd.Categorical.from_codes(kinds, list("abcdefgh")))
    return X[:rows], y[:rows], X[rows:], y[rows:]


def beside(measure, ours, theirs, rounds=3):
    ours, theirs = medians(ours, theirs, rounds=rounds)
    report(measure, f"{ours / theirs:.2f}×", f"{ms(ours)} and {ms(theirs)}")


def python(*arguments):
    def run():
        done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
        assert done.returncode in (0, 1), done.stderr

    return run


def peer():
    from lightgbm import LGBMClassifier, LGBMRegressor

    print("| Path | Over LightGBM | From |\n|---|---|---|")
    X, y, new, new_y = table(50_000)
    ours, theirs = CertifiedClassifier(**SEEDED), LGBMClassifier(n_estimators=500, verbose=-1, n_jobs=-1)
    beside("The default fit", lambda: ours.fit(X, y), lambda: theirs.fit(X, y))
    errors = f"test errors {1 - ours.score(new, new_y):.4f} and {1 - theirs.score(new, new_y):.4f}"
    report("Its bound", f"{ours.certificate_.prediction_bound:.4f}", errors)
    beside("`predict` on 200,000 rows", lambda: ours.predict(new), lambda: theirs.predict(new))
    beside("`predict` on one row", lambda: ours.predict(new[:1]), lambda: theirs.predict(new[:1]))
    inputs, session = export_onnx(ours, X, y, "model.onnx").inputs(new), onnxruntime.InferenceSession("model.onnx")
    assert np.array_equal(session.run(["label"], inputs)[0], ours.predict(new))
    beside("The ONNX file under onnxruntime", lambda: session.run(["label"], inputs), lambda: theirs.predict(new))
    wrapped = CertifiedClassifier(theirs, **SEEDED).fit(X, y)
    beside("One row of a wrapped LightGBM", lambda: wrapped.predict(new[:1]), lambda: theirs.predict(new[:1]))
    pbgnet.save(ours, "model.pbg")
    new[:100].to_csv("few.csv", index=False)
    start_up = python("-m", "pbgnet", "predict", "model.pbg", "few.csv"), python("-c", "import pandas")
    beside("`pbgnet predict` on 100 rows, over `import pandas`", *start_up, rounds=9)

    X, y, new, _ = table(50_000, numbers=True)
    ours, theirs = CertifiedRegressor(**SEEDED), LGBMRegressor(n_estimators=500, verbose=-1, n_jobs=-1)
    beside("A regression's fit", lambda: ours.fit(X, y), lambda: theirs.fit(X, y), rounds=1)
    beside("`predict_interval` on 200,000 rows", lambda: ours.predict_interval(new), lambda: theirs.predict(new))


def function_calls(rows):
    (X, y, new, new_y), numbers = table(rows), table(rows, numbers=True)
    model, regressor = CertifiedClassifier(coverage=0.9, **SEEDED), CertifiedRegressor(**SEEDED)
    yield "`CertifiedClassifier().fit`", lambda: model.fit(X, y)
    yield "`predict_proba`", lambda: model.predict_proba(new)
    yield "`predict_set`", lambda: model.predict_set(new)
    yield "`save`", lambda: pbgnet.save(model, "model.pbg")
    yield "`load`", lambda: pbgnet.load("model.pbg")
    yield "`verify`", lambda: pbgnet.verify.verify("model.pbg", X, y)
    yield "`check`", lambda: pbgnet.check(model, new, new_y)
    yield "`monitor`", lambda: pbgnet.monitor(model, new, new_y)
    yield "`write_report`", lambda: write_report(model, "report.html")
    yield "`export_onnx`", lambda: export_onnx(model, X, y, "model.onnx")
    yield "`CertifiedRegressor().fit`", lambda: regressor.fit(*numbers[:2])
    yield "`predict_interval`", lambda: regressor.predict_interval(numbers[2])
    wrapped = CertifiedClassifier(make_pipeline(StandardScaler(), LogisticRegression()), **SEEDED)
    yield "`CertifiedClassifier(logistic regression).fit`", lambda: wrapped.fit(X.drop(columns="kind"), y)
    for name, other in {
        "PBGNetClassifier()": PBGNetClassifier(**SEEDED),
        'PBGNetClassifier(prior="random")': PBGNetClassifier(prior="random", **SEEDED),
        "GaussianNetClassifier()": GaussianNetClassifier(**SEEDED),
        "PickToLearnClassifier()": pbgnet.PickToLearnClassifier(**SEEDED),
    }.items():
        yield f"`{name}.fit`", lambda other=other: other.fit(X, y)
        yield f"`{name}.predict`", lambda other=other: other.predict(new)
    p = model.predict_proba(new)[:, 1]
    yield "`certify_predictions`", lambda: pbgnet.certify_predictions(new_y, scores=p, max_miss_rate={1: 0.1})
    yield "`certify_grades`", lambda: pbgnet.certify_grades(p)
    yield "`compare`", lambda: pbgnet.compare(new_y, (p > 0.5) * 1, (p > 0.6) * 1)
    yield "`rows_needed`", lambda: pbgnet.rows_needed(0.05, 0.05 - 0.3 / rows**0.5)


def command_calls(rows):
    X, y, new, new_y = table(rows)
    X.assign(label=y).to_csv("train.csv", index=False)
    new.assign(label=new_y).to_csv("new.csv", index=False)
    p = 1 / (1 + np.exp(np.random.default_rng(0).normal(1.5 - 3 * new_y, 1.5)))
    pd.DataFrame({"label": new_y, "p": p}).to_csv("scores.csv", index=False)
    yield "Reading the new rows with pandas alone", python("-c", "import pandas; pandas.read_csv('new.csv')")
    for command in [
        "fit train.csv --target label --seed 0 --out model.pbg",
        "predict model.pbg new.csv --out predictions.csv",
        "verify model.pbg train.csv",
        "check model.pbg new.csv",
        "monitor model.pbg new.csv",
        "report model.pbg --out report.html",
        "export model.pbg train.csv --out model.onnx",
        "certify scores.csv --truth label --score p --max-miss-rate 1=0.1 --out scores.pbg",
        "verify scores.pbg scores.csv",
        "plan --max-error 0.05 --expected-error 0.04",
    ]:
        yield f"`pbgnet {command.partition(' --')[0]}`", python("-m", "pbgnet", *command.split())


def timed(calls):
    """The calls are timed once each, after a small run that imports and compiles what they need."""
    seconds = {}
    for rows in (300, *SIZES):
        for name, call in calls(rows):
            start = time.perf_counter()
            call()
            seconds.setdefault(name, []).append(time.perf_counter() - start)
    print(f"\n| Seconds, for so many training rows | {SIZES[0]:,} | {SIZES[1]:,} |\n|---|---|---|")
    for name, (_, small, large) in seconds.items():
        report(name, f"{small:.2f}", f"{large:.2f}")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print_machine()
    parts = {"peer": peer, "functions": lambda: timed(function_calls), "commands": lambda: timed(command_calls)}
    for name in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            parts[name]()
