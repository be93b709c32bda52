"""From an estimator's parameters and its rows to a model. Start with `fit.py`."""
