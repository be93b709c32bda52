"""Pick-to-Learn, which is certified by how few rows it learned from. `fit.py` is where to begin."""
