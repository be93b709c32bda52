"""The sizes past which a model is refused, whether it is asked for or read from a file."""

MAX_WIDTH = 20_000
MAX_HIDDEN_LAYERS = 16
MAX_WEIGHTS = 200_000_000
MAX_DRAWN_WEIGHTS = 50_000_000
MAX_CORRELATED_INPUTS = 256
MAX_DRAWS = 5000
MAX_CLASSES = 1000
MAX_PASSES = 100_000
MAX_MODEL_BYTES = 4 << 30
MAX_SUBGROUPS = 100
MAX_SUBGROUP_CLAIMS = 5000

FEWEST_TO_KEEP = 3
"""A model file is shared, so it keeps a category or a piece of text only if so many rows or groups have it."""

LARGE_ERRORS = 0.2
"""The share of a regression's errors that count as mistakes, where a guard looks for mistakes that cluster."""
MAX_COMPARISONS = 100
