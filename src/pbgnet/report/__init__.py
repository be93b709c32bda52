"""A certificate as a page for a reviewer, and its plots. Nothing here needs torch."""

from pbgnet.report.page import write_report
from pbgnet.report.parts import Part, split_bound
from pbgnet.report.plots import plot_bound, plot_comparison, plot_intervals, plot_kl, plot_training

__all__ = [
    "Part",
    "plot_bound",
    "plot_comparison",
    "plot_intervals",
    "plot_kl",
    "plot_training",
    "split_bound",
    "write_report",
]
