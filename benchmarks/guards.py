"""What the guards cost, and whether a certificate that is split by time holds on later rows.

python benchmarks/guards.py cost ROWS
python benchmarks/guards.py later DATA_DIR
"""

import sys
import time
import warnings
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd

from pbgnet import CertifiedClassifier, check
from pbgnet.errors import DependentRowsError
from pbgnet.fitting import fit as fitting


def cost(rows):
    """The share of one default fit that the guards and the filter of seen rows take."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(rows, 16)).round(3)).add_prefix("x")
    X = X.assign(
        age=rng.integers(18, 90, rows),
        colour=rng.choice(["red", "green", "blue"], rows),
        postcode=rng.integers(10_000, 10_200, rows),
        day=(np.datetime64("2020-01-01") + rng.integers(1500, size=rows)).astype(str),
    )
    y, spent = X["x0"] * X["x1"] + X["x2"] + rng.normal(size=rows) > 0, []

    def timed(function):
        def run(*arguments, **named):
            start = time.perf_counter()
            result = function(*arguments, **named)
            spent.append(time.perf_counter() - start)
            return result

        return run

    CertifiedClassifier(random_state=0).fit(X[:200], y[:200])  # loads the kernels
    with (
        patch.object(fitting, "guarded", timed(fitting.guarded)),
        patch.object(fitting.Seen, "of", timed(fitting.Seen.of)),
    ):
        timed(CertifiedClassifier(random_state=0).fit)(X, y)
    *added, whole = spent
    print(f"{rows:,} rows: {sum(added):.2f} s of {whole:.1f} s, which adds {sum(added) / (whole - sum(added)):.1%}.")


def later(folder):
    frame = pd.read_csv(Path(folder, "ordered/electricity.csv.gz"))
    X, y = frame.drop(columns="label"), frame["label"]
    print("| Rows fitted | Bound | Next 4,000 | All later | Classes contradicted | Random split: bound, next 4,000 |")
    for cut in range(5000, 40_001, 5000):
        try:
            timed = CertifiedClassifier(random_state=0).fit(X[:cut], y[:cut], time="time")
        except DependentRowsError:
            print(f"| {cut:,} | Stopped, with too few runs | | | | |", flush=True)
            continue
        shuffled = CertifiedClassifier(independent=True, random_state=0).fit(X[:cut].drop(columns="time"), y[:cut])
        wrong, following = timed.predict(X[cut:]) != y[cut:], slice(cut, cut + 4000)
        contradicted = len(check(timed, X[cut:], y[cut:]).contradicted)
        print(
            f"| {cut:,} | {timed.certificate_.prediction_bound:.1%} | {wrong[:4000].mean():.1%} | {wrong.mean():.1%} "
            f"| {contradicted} of 4 | {shuffled.certificate_.prediction_bound:.1%}, "
            f"{1 - shuffled.score(X[following], y[following]):.1%} |",
            flush=True,
        )


if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)
    cost(int(sys.argv[2])) if sys.argv[1] == "cost" else later(sys.argv[2])
