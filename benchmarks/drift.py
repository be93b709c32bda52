"""How often `predict` warns of a changed column on fresh rows from the same source, and on rows that did change.

python benchmarks/drift.py FOLDER, where FOLDER holds CSV files with a column `label`.
"""

import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

from pbgnet import PBGNetClassifier

SIZES = (1, 2, 5, 20, 100, 1000)
SPLITS, BATCHES = 5, 20


def warns(model, X):
    with warnings.catch_warnings(record=True, action="always") as caught:
        model.predict(X)
    return any("has changed" in str(warning.message) for warning in caught)


def main(folder):
    false_alarms, emptied, rescaled = ({size: [] for size in SIZES} for _ in range(3))
    for path in sorted(Path(folder).glob("*.csv*")):
        table = pd.read_csv(path)
        for seed in range(SPLITS):
            rng = np.random.default_rng(seed)
            train = table.sample(frac=0.5, random_state=seed)
            fresh = table.drop(index=train.index, columns="label")
            with warnings.catch_warnings(action="ignore"):  # the summary does not depend on the training
                model = PBGNetClassifier((), epochs=1, prior_epochs=1, random_state=seed, verbose=False)
                model.fit(train.drop(columns="label"), train["label"])
            used = [column.name for column in model.model_.schema.columns if column.used]
            numbers = [name for name in fresh.select_dtypes("number") if name in used]
            for size in SIZES:
                batches = [fresh.sample(min(size, len(fresh)), random_state=rng) for _ in range(BATCHES)]
                false_alarms[size] += [warns(model, batch) for batch in batches]
                emptied[size].append(warns(model, batches[0].assign(**{rng.choice(used): np.nan})))
                for name in rng.choice(numbers, 1) if numbers else ():
                    rescaled[size].append(warns(model, batches[0].assign(**{name: 12 * batches[0][name]})))
    print("| Rows | False alarms | One column emptied | One column times 12 |\n|---|---|---|---|")
    for size in SIZES:
        alarms = f"{sum(false_alarms[size])} of {len(false_alarms[size]):,}"
        print(f"| {size:,} | {alarms} | {np.mean(emptied[size]):.0%} | {np.mean(rescaled[size]):.0%} |")


if __name__ == "__main__":
    main(sys.argv[1])
