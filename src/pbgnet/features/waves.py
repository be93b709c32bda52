"""A fixed rotation of edge histograms into waves, across the image and around the circle of directions.

Neighbouring bins of any image are alike, so waves come close to principal components, and need no data. A posterior
then has few weights to narrow, and pays less KL. An isotropic prior is the same after a rotation.
"""

import numpy as np

from pbgnet.storage.layout import HOG_DIRECTIONS, HOG_GRID


def wave_basis() -> np.ndarray:
    """(waves, bins), orthonormal."""
    cosines = np.cos(np.pi * np.outer(np.arange(HOG_GRID), np.arange(HOG_GRID) + 0.5) / HOG_GRID)
    circle = np.fft.rfft(np.eye(HOG_DIRECTIONS), axis=0)
    around = np.concatenate([circle.real, -circle.imag[1:-1]])
    waves = np.kron(around, np.kron(cosines, cosines))
    return waves / np.linalg.norm(waves, axis=1, keepdims=True)
