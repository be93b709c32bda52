"""Where Gaussian units sit among the training rows. A model file holds the centres, so none of them may be a row."""

import numpy as np
from scipy.spatial.distance import pdist, squareform

from pbgnet.limits import FEWEST_TO_KEEP
from pbgnet.predictors.encoding import Encoder
from pbgnet.tables.cells import first_rows
from pbgnet.tables.rows import dense, flat
from pbgnet.tables.sample import PriorSample
from pbgnet.training.encoders import coarse


def rounded_rows(prior: PriorSample, most: int, encoder: Encoder) -> np.ndarray:
    """Some rows' features. Rare values are rounded, since the mean of one of them and two zeros would give it away."""
    cells, people = flat(prior.take(slice(most))), None if prior.people is None else prior.people[:most]
    cells = cells if prior.categories is None else cells[:, : len(prior.categories)]
    return encoder.transform(coarse(np.asarray(dense(cells), np.float64).clip(-1e150, 1e150), people))


def one_row_each(prior: PriorSample) -> PriorSample:
    """The first row of each group, so that a mean of several rows is one of several people."""
    return prior if prior.people is None else prior[first_rows(prior.people)]


def means_of_neighbours(rows: np.ndarray) -> np.ndarray:
    """Each is the mean of three different rows, and no row is in two of them. Fewer rows give the origin."""
    distinct = rows[np.sort(np.unique(rows, axis=0, return_index=True)[1])].astype(np.float64)
    distances, left, means = squareform(pdist(distinct, "sqeuclidean")), np.arange(len(distinct)), []
    while len(left) >= FEWEST_TO_KEEP:
        nearest = np.argpartition(distances[left[0], left], FEWEST_TO_KEEP - 1)[:FEWEST_TO_KEEP]
        means.append(distinct[left[nearest]].mean(0))
        left = np.delete(left, nearest)
    return np.array(means or [np.zeros(rows.shape[1])])
