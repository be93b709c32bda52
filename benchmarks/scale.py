"""Time and peak memory of default fits as the rows grow, and the command's start-up. Linux and macOS only.

python benchmarks/scale.py
"""

import multiprocessing
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from scipy import sparse
from timing import medians, print_machine


def labels_of(X, rng):
    """A curved boundary in a few columns, with noise."""
    return X[:, 0] + X[:, 1] * X[:, 2] + np.abs(X[:, 3]) + 0.3 * rng.normal(size=len(X)) > 0.8


def write_rows(path, rows):
    X = np.lib.format.open_memmap(path, "w+", np.float32, (rows, 100))
    np.random.default_rng(0).standard_normal(out=X, dtype=np.float32)
    X.flush()


def fit(path):
    from pbgnet import CertifiedClassifier

    rng = np.random.default_rng(1)
    if path is None:
        X = sparse.random_array((100_000, 50_000), density=0.001, format="csr", dtype=np.float32, random_state=rng)
        y = X @ (rng.normal(size=50_000) * (rng.random(50_000) < 0.02)) > 0
    else:
        X = np.load(path, mmap_mode="r")
        y = labels_of(X, rng)
    start = time.perf_counter()
    model = CertifiedClassifier(random_state=0, verbose=False).fit(X, y)
    fitted = time.perf_counter()
    model.predict(X)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6)
    shape = f"{X.shape[0]:,} × {X.shape[1]:,}, {'memory-mapped' if path else '0.1% non-zero'}"
    times = f"{fitted - start:.0f} s | {time.perf_counter() - fitted:.1f} s"
    print(f"| {shape} | {times} | {peak:.2f} GB | {model.certificate_.prediction_bound:.3f} |", flush=True)


def in_own_process(function, *arguments):
    """So that each peak is its own."""
    process = multiprocessing.get_context("spawn").Process(target=function, args=arguments)
    process.start()
    process.join()


if __name__ == "__main__":
    print_machine()
    (start_up,) = medians(
        lambda: subprocess.run([sys.executable, "-m", "pbgnet", "--help"], capture_output=True, check=True)
    )
    print(f"`pbgnet --help` answers in {start_up:.2f} s.\n")
    print("| Data | Fit | Predict | Peak memory | Bound |\n|---|---|---|---|---|", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder) / f"{rows}.npy" for rows in (100_000, 1_000_000)]
        for path in paths:
            in_own_process(write_rows, path, int(path.stem))
        for path in (*paths, None):
            in_own_process(fit, path)
