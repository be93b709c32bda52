"""For any small typed table, fitting on one format and predicting on another gives the same, or a message."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st
from writers import write_arff, write_xls

ROWS = 40
COLUMNS = {
    "fractions": lambda rng: rng.normal(size=ROWS).round(2),
    "thousandths": lambda rng: (rng.integers(100, 900, ROWS) * 10 + 1) / 1000,
    "whole": lambda rng: pd.array(rng.integers(-5000, 5000, ROWS), "Int64"),
    "truth": lambda rng: pd.array(rng.random(ROWS) < 0.5, "boolean"),
    "words": lambda rng: rng.choice(["Orléans", "Le Mans", "a;b", "x, y"], ROWS),
    "percent": lambda rng: [f"{k}%" for k in rng.integers(100, size=ROWS)],
    "dates": lambda rng: pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(400, size=ROWS), "D"),
    "times": lambda rng: (pd.Timestamp(0) + pd.to_timedelta(rng.integers(1, 86400, ROWS), "s")).time,
    "durations": lambda rng: pd.to_timedelta(rng.integers(1, 100, ROWS) * 3, "h"),
}
FORMATS = {
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "german.csv": lambda frame, path: frame.to_csv(path, index=False, sep=";", decimal=",", encoding="utf-8-sig"),
    "commas.tsv": lambda frame, path: frame.to_csv(path, index=False, sep="\t", decimal=",", encoding="utf-16"),
    "points.tsv": lambda frame, path: frame.to_csv(path, index=False, sep="\t", na_rep="NA", quoting=1),
    "parquet": lambda frame, path: frame.to_parquet(path),
    "xlsx": lambda frame, path: frame.to_excel(path, index=False),
    "ods": lambda frame, path: frame.astype({c: str for c in frame if c == "durations"}).to_excel(path, index=False),
    "xls": write_xls,
    "arff": write_arff,
}


@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(st.sampled_from(list(COLUMNS)), min_size=1, max_size=4, unique=True),
    st.sampled_from(list(FORMATS)),
    st.integers(0, 1000),
    st.sampled_from([1, 3, ROWS]),
)
@example(["truth", "whole", "thousandths"], "points.tsv", 258, ROWS)
def test_any_two_formats(run, kinds, fitted, seed, rows):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({kind: COLUMNS[kind](rng) for kind in kinds})
    # An xls file cannot tell a last row of missing cells from none.
    frame = frame.mask((rng.random(frame.shape) < 0.15) & (np.arange(ROWS) < ROWS - 1)[:, None])
    FORMATS[fitted](frame.assign(y=rng.choice(["hi", "lo"], ROWS)), Path(f"train.{fitted}"))
    quick = ["--hidden", "none", "--epochs", 1, "--prior", "random", "--prior-fraction", 0.8, "--seed", 0]
    code, _, message = run("fit", f"train.{fitted}", "--target", "y", "--out", "m.pbg", *quick)
    if code:
        assert "--decimal" in message
        return

    def scores(path):
        code, out, message = run("predict", "m.pbg", path, "--scores")
        return None if code else pd.read_csv(io.StringIO(out))["score_hi"].to_numpy(), message

    right = scores(f"train.{fitted}")[0][-rows:]
    for name, write in FORMATS.items():
        write(frame.tail(rows)[kinds[::-1]], Path(f"later.{name}"))
        found, message = scores(f"later.{name}")
        if found is None:
            assert "--decimal" in message, name
        else:
            np.testing.assert_allclose(found, right, atol=1e-9, err_msg=f"{name}: {message}")
