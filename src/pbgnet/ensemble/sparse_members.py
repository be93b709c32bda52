"""The ensemble's linear members for sparse rows, such as the features of text."""

import threading

import numpy as np
from scipy import sparse
from sklearn.linear_model import Ridge
from sklearn.svm import LinearSVC

from pbgnet import progress
from pbgnet.training.folds import FittedMember, FoldedRows
from pbgnet.training.networks import as_member

# For rows of length four, as an encoder gives them. Text is nearly separable, and wants little regularisation.
_SVM = {"C": 0.25, "dual": True, "tol": 0.1, "intercept_scaling": 4, "max_iter": 10_000}
_RIDGE = 16.0
_LIBLINEAR = threading.Lock()


def ridge(data: FoldedRows) -> FittedMember:
    """For a number, from sparse rows."""
    X, splits = data.sparse_features(), progress.track(data.splits(), "Training the linear model")
    held_out, folds = np.empty((X.shape[0], 1)), []
    for rows, held in splits:
        folds.append(Ridge(_RIDGE, solver="sparse_cg").fit(X[rows], data.labels[rows, None]))
        held_out[held, 0] = folds[-1].predict(X[held]).ravel()
    weight, bias = (np.array([getattr(each, name) for each in folds], np.float32) for name in ("coef_", "intercept_"))
    arrays = {"layers.0.weight": weight.reshape(len(folds), 1, -1), "layers.0.bias": bias.reshape(len(folds), 1)}
    return FittedMember(as_member("linear model", data, arrays), held_out)


def linear_svm(data: FoldedRows) -> FittedMember:
    """For sparse rows, on which LIBLINEAR (Fan et al. 2008) is far faster than batches are."""
    X, splits = sparse.csr_matrix(data.sparse_features()), data.splits()
    X.indices, X.indptr = X.indices.astype(np.int32), X.indptr.astype(np.int32)
    weights = np.zeros((len(splits), data.classes, data.inputs), np.float32)
    biases = np.full((len(splits), data.classes), -1.0, np.float32)  # the score of a class that a fold lacks
    held_out = np.empty((X.shape[0], data.classes))
    for k, (rows, held) in enumerate(progress.track(splits, "Training the linear model")):
        present = np.unique(data.labels[rows])
        biases[k, present] = 1.0
        if len(present) > 1:
            model = LinearSVC(**_SVM, random_state=data.seed % 2**32)
            with _LIBLINEAR:  # it has one generator for the whole process
                model.fit(X[rows], data.labels[rows])
            sides = np.array([-1.0, 1.0]) if len(present) == 2 else np.ones(1)
            weights[k, present], biases[k, present] = sides[:, None] * model.coef_, sides * model.intercept_
        held_out[held] = X[held] @ weights[k].T + biases[k]
    parts = [np.diff(each, axis=1) if data.classes == 2 else each for each in (weights, biases, held_out)]
    return FittedMember(
        as_member("linear model", data, {"layers.0.weight": parts[0], "layers.0.bias": parts[1]}), parts[2]
    )
