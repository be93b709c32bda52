"""A fixed rotation of edge histograms into waves, across the image and around the circle of directions.

Neighbouring bins of any image are alike, so waves come close to principal components, and need no data. A posterior
then has few weights to narrow, and pays less KL. An isotropic prior is the same after a rotation.
"""

import numpy as np
from scipy import fft

from pbgnet.storage.layout import HOG_DIRECTIONS, HOG_GRID


def wave_basis() -> np.ndarray:
    """(waves, bins), orthonormal."""
    cosines = fft.dct(np.eye(HOG_GRID), norm="ortho", axis=0)
    circle = fft.rfft(np.eye(HOG_DIRECTIONS), axis=0)
    around = np.concatenate([circle.real, -circle.imag[1:-1]])
    return np.kron(around / np.linalg.norm(around, axis=1, keepdims=True), np.kron(cosines, cosines))
