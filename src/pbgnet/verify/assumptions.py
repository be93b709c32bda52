"""What no recomputation can check."""

from pbgnet.claims.certificate import Certificate
from pbgnet.storage.header import Header
from pbgnet.verify.risks import UNPAID_BACKBONE_ERROR

TRAINED_HERE = (
    "the learned prior saw the prior rows alone",
    "the deployed network saw the prior rows alone",
    "the preprocessing was fitted on the prior rows alone",
    "the backbone was trained on the prior rows alone",
)
"""The assumptions that fitting again can bear out."""

NOT_RETRAINED = (
    "It takes on trust that what the prior rows built (preprocessing, a learned prior or its network) never saw the "
    "bound rows: anything that memorised them would pass. `pbgnet verify --refit` trains again to check that."
)
START_NOT_RETRAINED = (
    "It takes on trust that the prior rows alone set the unit of the thresholds, and the first to be tested: "
    "a start that the bound rows chose would pass. `pbgnet verify --refit` checks that too."
)


def caveats(header: Header, c: Certificate) -> tuple[str, ...]:
    """The ways in which this file's author could have made a false certificate that recomputes."""
    by_seed = "This file's noise was keyed by the seed alone, as in release 0.1"
    old, found = header.fit.noise == "seed", []
    if c.independent:
        found.append("It takes on trust that the rows are independent, which is its author's word (--independent).")
    if header.prior.source != "transfer" and (header.fit.prior_rows > 0 or _has_built_network(header)):
        found.append(NOT_RETRAINED)
    if header.deployed and header.deployed.walk and header.deployed.draw is None:
        found.append(START_NOT_RETRAINED)
    if header.uses_outside_code:
        found.append("It takes on trust that the backbone never saw the bound rows.")
    if header.prior.source == "transfer":
        found.append(
            "It takes on trust that the transferred prior never saw the bound rows: one that memorised them would pass."
        )
    if old and c.terms is not None:
        found.append(
            f"{by_seed}, so its author could have fitted the posterior to that noise, and made the sampled risk "
            "too low. A new fit rules that out."
        )
    elif old:
        found.append(f"{by_seed}. Its risks are exact, so no bound in it rests on that noise.")
    if old and header.backbone is not None:
        found.append(
            f"It adds nothing for its backbone's rounding, so its risks may be up to {UNPAID_BACKBONE_ERROR:g} too low."
        )
    return tuple(found)


def _has_built_network(header: Header) -> bool:
    return header.deployed is not None and header.deployed.draw is None


def unchecked(header: Header, c: Certificate) -> tuple[str, ...]:
    source, (prior, network, preprocessing, backbone) = header.prior.source, TRAINED_HERE
    outside = header.uses_outside_code
    trained = any(step.fitted_here for step in header.steps)
    has_goals = bool(header.fit.breakdowns or (header.deployed and header.deployed.walk))
    assumptions = {
        c.assumptions[0]: True,
        "the target, its first threshold and any declared subgroups were fixed without the bound rows": has_goals,
        "the set of labels was known beforehand, and no earlier preprocessing was fitted on these rows": True,
        "the seed, delta and the priors' settings were fixed beforehand, and every prior tried is listed": True,
        "this is one run, and not the best of several": True,
        prior: source == "learned",
        network: _has_built_network(header),
        "the model that the prior was transferred from never saw these rows": source == "transfer",
        preprocessing: source != "transfer" and header.fit.prior_rows > 0,
        backbone: trained and source != "transfer",
        "the backbone never saw the bound rows": outside or (trained and source == "transfer"),
        "the backbone that was run here is the model's, and treats each row alone": outside,
    }
    return tuple(assumption for assumption, applies in assumptions.items() if applies)
