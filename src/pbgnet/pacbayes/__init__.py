"""PBGNet and the Gaussian families. Start with `sign.py` (the model), `objectives.py` and `training.py`."""
