"""The reported metrics, the judge and the monitor, each beside its peer on the same simulated rows.

python benchmarks/claims.py [tightness] [failures] [judge] [monitor] [speed]

It needs the peers: pip install mapie ppi_python confidenceinterval
"""

import sys
import warnings

import numpy as np
from confidenceinterval import roc_auc_score
from mapie.exchangeability_testing import RiskMonitoring
from ppi_py import ppi_mean_ci
from scipy.special import expit, ndtr
from scipy.stats import bootstrap
from timing import medians, ms, print_machine, report

import pbgnet
from pbgnet.errors import VoidCertificateError

DELTA, WEEK, QUIET_WEEKS = 0.05, 300, 20
METRICS = ["accuracy", "precision", "recall", "specificity", "npv", "f1", "f1_macro", "balanced_accuracy"]


def scored(n, share, gap, seed):
    """The scores of the two classes are normal, and `gap` standard deviations apart."""
    rng = np.random.default_rng(seed)
    y = (rng.random(n) < share) * 1
    return y, expit(gap * (rng.normal(size=n) + gap * (y - 0.5)) + np.log(share / (1 - share)))


def true_figures(share, gap):
    cut = np.log((1 - share) / share) / gap
    found, false = share * ndtr(gap / 2 - cut), (1 - share) * ndtr(-gap / 2 - cut)
    return np.array([2 * found / (share + found + false), ndtr(gap / 2**0.5)])


def lower_limits(y, p):
    """For F1 and AUC: what was measured, our bounds, and the bootstrap's and DeLong's one-sided limits."""

    def f1(cells, axis):
        return 2 * np.sum(cells == 3, axis) / (np.sum(cells == 3, axis) + np.sum(cells > 0, axis)).clip(1)

    c = pbgnet.certify_predictions(y, scores=p, metrics=["f1", "roc_auc"], independent=True)
    drawn = bootstrap((2 * y + (p > 0.5),), f1, n_resamples=1000, method="percentile", alternative="greater", rng=0)
    delong = roc_auc_score(y, p, confidence_level=1 - 2 * DELTA)[1][0]
    return [k.measured for k in c.metrics], [k.bound for k in c.metrics], [drawn.confidence_interval.low, delong]


def tightness():
    for share, gap in [(0.5, 1.0), (0.3, 2.0), (0.1, 2.0), (0.3, 3.0), (0.05, 2.0), (0.3, 4.0)]:
        measured, ours, theirs = np.mean([lower_limits(*scored(3000, share, gap, k)) for k in range(10)], 0)
        f1, auc = (measured - ours) / (measured - theirs)
        task = f"3,000 rows, {share:.0%} positive, F1 {measured[0]:.2f}, AUC {measured[1]:.3f}"
        report(f"{task}: distance to the bound", f"F1 {f1:.2f}×, AUC {auc:.2f}×", "over the bootstrap's and DeLong's")


def failures(repeats=1000):
    for n, share, gap in [(100, 0.3, 4.0), (300, 0.1, 3.0), (1000, 0.3, 2.0)]:
        found = np.array([lower_limits(*scored(n, share, gap, k))[1:] for k in range(repeats)])
        ours, theirs = np.mean(found > true_figures(share, gap), 0)
        for k, name in enumerate(("F1, and the bootstrap", "AUC, and DeLong")):
            task = f"{n} rows, {share:.0%} positive, truly {true_figures(share, gap)[k]:.3f}"
            report(f"False bounds on {name}", f"{ours[k]:.1%} and {theirs[k]:.1%}", task)
    for n, rate in [(50, 0.05), (300, 0.02), (300, 0.12)]:
        ours, theirs = np.mean(np.array([judged(n, rate, 0.95, k)[1:3] for k in range(repeats)]) < rate, 0)
        report("False bounds with a judge, and ppi_py", f"{ours:.1%} and {theirs:.1%}", f"{n} grades, {rate:.0%} fail")


def judged(n, rate, caught, seed, unfair=0.01, rows=10_000):
    """The measured failure rate, and our and ppi_py's upper limits. The judge flags an `unfair` share of good rows."""
    rng = np.random.default_rng(seed)
    failed = (rng.random(rows) < rate) * 1.0
    judge = (rng.random(rows) < np.where(failed, caught, unfair)) * 1.0
    known = np.where(np.arange(rows) < n, failed, np.nan)
    try:
        ours = pbgnet.certify_grades(known, judge=judge, lower_is_better=True, independent=True).metric("mean")
    except VoidCertificateError:  # about one random sample in a thousand is taken for a chosen one
        return judged(n, rate, caught, seed + 1_000_000, unfair)
    return ours.measured, ours.bound, ppi_mean_ci(failed[:n], judge[:n], judge[n:], alpha=2 * DELTA)[1].item()


def judge(rate=0.12):
    sizes = np.arange(300, 3001, 25)
    alone = [pbgnet.certify_grades(np.arange(n) >= rate * n).prediction_bound - rate for n in sizes]
    for caught, unfair in [(0.6, 0), (0.85, 0), (0.95, 0), (0.95, 0.01), (0.95, 0.05)]:
        measured, ours, theirs = np.mean([judged(300, rate, caught, k, unfair) for k in range(200)], 0)
        worth = np.interp(ours - measured, alone[::-1], sizes[::-1]) / 300
        detail = f"our bound is {ours:.4f}, and ppi_py's asymptotic limit {theirs:.4f}"
        task = f"300 true grades, and a judge that flags {caught:.0%} of the failures and {unfair:.0%} of the others"
        report(task, f"{worth:.2f}×", detail)


def delays(rate, seed, weeks=104):
    """Weeks from the rise to each alarm. MAPIE gets our bound as its threshold, which is lower than its own."""
    rng = np.random.default_rng(seed)
    y = rng.integers(2, size=600)
    c = pbgnet.certify_predictions(y, y ^ (rng.permutation(600) < 81))
    y = rng.integers(2, size=(QUIET_WEEKS + weeks, WEEK))
    said = y ^ (rng.random(y.shape) < np.where(np.arange(len(y)) < QUIET_WEEKS, 0.135, rate)[:, None])
    ours = pbgnet.monitor(c, said.ravel(), y.ravel()).alarm
    peer = RiskMonitoring("accuracy", DELTA, tolerance=0, threshold=c.prediction_bound, warn=False)
    # Its updates recompute all the history, so one gives the same bounds as weekly ones, far sooner.
    weekly = peer.update(y.ravel(), said.ravel()).online_risk_lower_bound_sequence_history[WEEK - 1 :: WEEK]
    theirs = next(iter(np.flatnonzero(weekly > c.prediction_bound)), np.inf)
    return (np.inf if ours is None else ours // WEEK) + 1 - QUIET_WEEKS, theirs + 1 - QUIET_WEEKS


def monitor():
    for rate in (0.18, 0.20, 0.25):
        ours, theirs = np.median([delays(rate, seed) for seed in range(21)], 0)
        task = f"Median delay after a rise from 13.5% to {rate:.0%}, over MAPIE's"
        report(task, f"{ours / theirs:.2f}×", f"{ours:g} and {theirs:g} weeks")


def speed():
    y, p = scored(1_000_000, 0.3, 2.0, 0)
    every, none = medians(
        lambda: pbgnet.certify_predictions(y, scores=p, metrics=[*METRICS, "roc_auc", "brier_score"]),
        lambda: pbgnet.certify_predictions(y, scores=p),
        rounds=5,
    )
    report("A million rows with all the metrics, over none", f"{every / none:.2f}×", f"{ms(every)} and {ms(none)}")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print_machine()
    print("| Measure | Result | From |\n|---|---|---|")
    for benchmark in (tightness, failures, judge, monitor, speed):
        if benchmark.__name__ in sys.argv or len(sys.argv) == 1:
            benchmark()
