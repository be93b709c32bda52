"""The scikit-learn classes, and their model files. `pbgnet` itself has their public names."""
