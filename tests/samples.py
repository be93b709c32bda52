"""Small synthetic data sets, and settings that fit them quickly."""

import numpy as np
import pandas as pd

QUICK = {"epochs": 15, "random_state": 0}


def blobs(rows=200, columns=5, classes=2, seed=0):
    rng = np.random.default_rng(seed)
    y = rng.integers(classes, size=rows)
    return rng.normal(size=(rows, columns)) + 2.5 * np.eye(classes, columns)[y], y


def images(rows=120, classes=2, seed=0):
    X, y = blobs(rows, 36, classes, seed)
    return X.reshape(-1, 1, 6, 6), y


def table(rows=300, seed=0):
    rng = np.random.default_rng(seed)
    size, colour = rng.normal(50, 10, rows).round(2), rng.choice(["red", "green", "blue"], rows)
    y = np.where(size + 20 * (colour == "red") > 57, "yes", "no")
    weight = np.where(rng.random(rows) < 0.1, np.nan, rng.normal(size=rows).round(3))
    return pd.DataFrame({"size": size, "colour": colour, "weight": weight}), y


def notes(rows=200, seed=0):
    """A text column that tells the label, beside an id and columns that do not."""
    rng = np.random.default_rng(seed)
    X, y = table(rows, seed)[0], rng.choice(["lost", "late"], rows)
    words = ["".join(rng.choice(list("abcdefgh"), 5)) for _ in range(3 * rows)]
    clues = np.where(y == "lost", "never arrived", "came too slowly")
    texts = [f"My {words[k]} parcel {clue}, said {words[rows + k]} {words[-k]}" for k, clue in enumerate(clues)]
    return X.assign(note=texts, id=[f"u{seed}-{k}" for k in range(rows)]), y


def screening(rows=2000, seed=0):
    """A rare class that overlaps the common one, and a column of subgroups."""
    rng = np.random.default_rng(seed)
    ill = rng.random(rows) < 0.12
    X = pd.DataFrame({"marker": rng.normal(size=rows) + 1.3 * ill, "w": rng.normal(size=rows)}).round(3)
    return X.assign(sex=rng.choice(["F", "M"], rows)), np.where(ill, "ill", "well")


def visits(patients=150, seed=0, signal=1.5):
    """One to nine visits of each patient, which resemble each other and share a label."""
    rng = np.random.default_rng(seed)
    ill, patient = (
        rng.random(patients) < 0.4,
        rng.permutation(np.repeat(np.arange(patients), rng.integers(1, 10, patients))),
    )
    X = (rng.normal(size=(patients, 4)) + signal * ill[:, None])[patient] + 0.05 * rng.normal(size=(len(patient), 4))
    X = pd.DataFrame(X.round(3), columns=list("abcd")).assign(patient=[f"P{seed}{k:03}" for k in patient])
    return X, np.where(ill[patient], "ill", "well")


def prices(rows=600, seed=0):
    """A number whose noise is ten times as large for old houses."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"area": rng.uniform(30, 200, rows).round(1), "age": rng.choice(["old", "new"], rows)})
    return X, (2 * X["area"] + np.where(X["age"] == "old", 30, 3) * rng.normal(size=rows)).round(2).to_numpy()
