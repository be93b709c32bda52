"""Inequalities on plain numbers, and the claims and certificates that they give."""

from pbgnet.certify.inequalities import (
    best_catoni_c,
    binary_kl,
    catoni_bound,
    catoni_grid_bound,
    clopper_pearson,
    complexity,
    kl_inverse,
    mcallester_bound,
    sampled_risk_bound,
    seeger_bound,
    single_draw_bound,
    tandem_bound,
)
from pbgnet.certify.theorems import Measurement, certify, divide_delta
from pbgnet.claims.certificate import Certificate
from pbgnet.claims.claim import Claim
from pbgnet.claims.ledger import Ledger, Share, check_delta
from pbgnet.claims.risks import Risk
from pbgnet.claims.wording import confidence, percent

__all__ = [
    "Certificate",
    "Claim",
    "Ledger",
    "Measurement",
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
