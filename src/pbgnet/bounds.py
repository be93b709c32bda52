"""Inequalities, and the claims and certificates that they give.

Each inequality takes numbers, or arrays that broadcast. Given a torch tensor, it returns a tensor with gradients; only
`best_catoni_c` and the two that count rows have none.
"""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np

from pbgnet.certify import inequalities
from pbgnet.certify.theorems import Measurement, divide_delta
from pbgnet.certify.theorems import gibbs_certificate as certify
from pbgnet.claims.certificate import Certificate
from pbgnet.claims.claim import Claim
from pbgnet.claims.ledger import Ledger, Share, check_delta
from pbgnet.claims.metrics import Metric, Risk
from pbgnet.claims.wording import confidence, percent


def _elementwise(plain: Callable[..., float]) -> Callable[..., Any]:
    signature = inspect.signature(plain)

    @wraps(plain)
    def bound(*arguments: Any, **named: Any) -> Any:
        values = signature.bind(*arguments, **named).args
        if any(hasattr(each, "requires_grad") for each in values):
            from pbgnet.pacbayes import differentiable

            checked = bound(*(each.tolist() if hasattr(each, "tolist") else each for each in values))
            twin = getattr(differentiable, plain.__name__, None)
            return differentiable.on_tensors(twin, values) if twin else checked
        return np.vectorize(plain, "d")(*values) if any(map(np.ndim, values)) else plain(*values)

    bound.__module__ = __name__  # where pickle will look for it
    return bound


best_catoni_c = _elementwise(inequalities.best_catoni_c)
binary_kl = _elementwise(inequalities.binary_kl)
catoni_bound = _elementwise(inequalities.catoni_bound)
catoni_grid_bound = _elementwise(inequalities.catoni_grid_bound)
clopper_pearson = _elementwise(inequalities.clopper_pearson)
complexity = _elementwise(inequalities.complexity)
compression_bound = _elementwise(inequalities.compression_bound)
kl_inverse = _elementwise(inequalities.kl_inverse)
mcallester_bound = _elementwise(inequalities.mcallester_bound)
sampled_risk_bound = _elementwise(inequalities.sampled_risk_bound)
seeger_bound = _elementwise(inequalities.seeger_bound)
single_draw_bound = _elementwise(inequalities.single_draw_bound)
tandem_bound = _elementwise(inequalities.tandem_bound)

__all__ = [
    "Certificate",
    "Claim",
    "Ledger",
    "Measurement",
    "Metric",
    "Risk",
    "Share",
    "best_catoni_c",
    "binary_kl",
    "catoni_bound",
    "catoni_grid_bound",
    "certify",
    "check_delta",
    "clopper_pearson",
    "complexity",
    "compression_bound",
    "confidence",
    "divide_delta",
    "kl_inverse",
    "mcallester_bound",
    "percent",
    "sampled_risk_bound",
    "seeger_bound",
    "single_draw_bound",
    "tandem_bound",
]
