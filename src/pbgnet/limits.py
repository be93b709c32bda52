"""The sizes past which a model is refused, whether it is asked for or read from a file."""

MAX_WIDTH = 20_000
MAX_HIDDEN_LAYERS = 16
MAX_WEIGHTS = 200_000_000
MAX_DRAWN_WEIGHTS = 50_000_000
MAX_DRAWS = 5000
MAX_CLASSES = 1000
MAX_PASSES = 100_000
MAX_MODEL_BYTES = 4 << 30
