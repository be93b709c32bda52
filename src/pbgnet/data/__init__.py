"""The benchmark data sets, and where they come from."""
