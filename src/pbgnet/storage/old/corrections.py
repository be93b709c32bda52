"""Bounds that an earlier release got wrong. `verify` reads a file without them, and so finds the fault."""

from dataclasses import replace

from pbgnet.certify.inequalities import clopper_pearson
from pbgnet.claims.certificate import Certificate
from pbgnet.claims.claim import Claim
from pbgnet.claims.evidence import ClopperPearson
from pbgnet.claims.plan import REQUIRED


def corrected(certificate: Certificate) -> Certificate:
    """They are put right as a file is opened."""
    return _with_sound_comparison(_with_sound_bounds(certificate))


def _with_sound_comparison(certificate: Certificate) -> Certificate:
    """Release 0.3 counted tied scores against the first model at both ends, so only the high end holds."""
    comparison, ties = certificate.comparison, getattr(certificate.main_claim.evidence, "near_ties", 0)
    if comparison is None or comparison.near_ties or not ties:
        return certificate
    return replace(certificate, comparisons=(replace(comparison, low=-1.0, near_ties=ties),))


def _with_sound_bounds(certificate: Certificate) -> Certificate:
    """Releases 0.1 and 0.2 could give too low a bound for exactly 999 errors."""

    def right(claim: Claim) -> Claim:
        if not isinstance(claim.evidence, ClopperPearson) or claim.evidence.errors != 999 or claim.section == REQUIRED:
            return claim
        from pbgnet.certify.theorems import ROUNDING  # it loads much of SciPy, which `predict` can do without

        bound = clopper_pearson(999, claim.n, claim.delta)
        return claim if claim.bound > bound - ROUNDING else replace(claim, bound=bound)

    return replace(certificate, claims=tuple(map(right, certificate.claims)))
