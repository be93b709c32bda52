"""`PickToLearnClassifier`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from pbgnet.estimators.base import ModelClassifier
from pbgnet.fitting.run import Learned, Run
from pbgnet.picking.fit import PickingSettings, learn_by_picking


class PickToLearnClassifier(ModelClassifier):
    """One network that learns from the few rows that it gets wrong, and is certified by how few those are.

    **The model, its file and its export hold the rows that it learned from.** Its theorem bounds the overall error on
    independent rows, so it takes no requirement, coverage, subgroups, groups or time.

    Args:
        backbone: As in `PBGNetClassifier`. For images, None means "hog".
        prior_fraction: The share of the rows that fit the preprocessing, and that the network starts from. They do not
            count in the bound. By default it is a fifth, up to 2,000 rows; or none for images on a fixed backbone.
        preprocessor: As in `PBGNetClassifier`. With None, no row is set aside.

    The other parameters are those of `PBGNetClassifier`. Its theorem covers no prevalence, and no metric but accuracy.
    """

    def __init__(
        self,
        backbone: Any = None,
        *,
        delta: float = 0.05,
        prior_fraction: float | None = None,
        metrics: Sequence[str] | None = None,
        prevalence: Mapping[Any, float] | None = None,
        preprocessor: Any = "auto",
        column_types: Mapping[str, str] | None = None,
        independent: bool = False,
        pretrained_on: str | None = None,
        device: Any = "cpu",
        random_state: Any = None,
        verbose: bool | str = "auto",
    ) -> None:
        self._keep_parameters(locals())

    def _candidates(self, X: Any = None, classes: int | None = None) -> list[Any]:
        """A fixed backbone's features need no preprocessing, so no row need be set aside."""
        s = PickingSettings.of_parameters(self._parameters())
        if s.backbone is None and X is not None and X.ndim > 2 and s.preprocessor in ("auto", None):
            s = replace(s, backbone="hog")
        fixed = s.backbone not in (None, "cnn") and not isinstance(X, pd.DataFrame)
        return [replace(s, preprocessor=None) if fixed and s.preprocessor == "auto" else s]

    def _learn(self, run: Run) -> Learned:
        return learn_by_picking(run)
