"""How a model of an earlier release behaves otherwise, also once it has been saved again in today's format."""

from dataclasses import replace

from pbgnet.model.model import Model
from pbgnet.records import require
from pbgnet.tables.dialect import Dialect

# Release 0.1 added nothing to a risk for its backbone's float32 rounding, so its risks may be this much too low.
_UNPAID_BACKBONE_ERROR = 1e-5
_BY_SEED = "This file's noise was keyed by the seed alone, as in release 0.1"


def from_release_1(model: Model) -> bool:
    return model.fit.noise == "seed"


def with_legacy(model: Model) -> Model:
    if (dialect := model.schema.dialect) is not None:
        model = replace(model, schema=replace(model.schema, dialect=_with_old_habits(dialect)))
    if not from_release_1(model):
        return model
    require(not (model.posterior and model.posterior.correlated), "its noise is not keyed by its axes")
    require(model.predictor is None or model.predictor.draw is None, "its deployed network does not fit its posterior")
    unpaid = _UNPAID_BACKBONE_ERROR if model.uses_float32 else 0.0
    legacy = replace(
        model.legacy,
        noise_seed=model.fit.seed,
        unpaid_rounding=unpaid,
        always_seeger=True,
        without_tables=True,
        caveats=_caveats(model),
    )
    return replace(model, legacy=legacy)


def _with_old_habits(dialect: Dialect) -> Dialect:
    """Format 1 kept nothing of a table's dialect but its target. Up to format 3, every value label was read."""
    of_format_1 = dialect.target is not None and dialect.header is None
    typed = bool(dialect.header) and not (dialect.encoding or dialect.sheet)
    return replace(
        dialect,
        labels_read_as_numbers=of_format_1,
        skipped_rows_unknown=of_format_1,
        read_every_value_label=typed and dialect.value_labels is None,
    )


def _caveats(model: Model) -> tuple[str, ...]:
    if model.certificate is not None and model.certificate.terms is not None:
        caveats = [
            f"{_BY_SEED}, so its author could have fitted the posterior to that noise, and made the sampled risk "
            "too low. A new fit rules that out."
        ]
    else:
        caveats = [f"{_BY_SEED}. Its risks are exact, so no bound in it rests on that noise."]
    if model.backbone is not None:
        caveats.append(
            f"It adds nothing for its backbone's rounding, so a risk may be up to {_UNPAID_BACKBONE_ERROR:g} too low."
        )
    return tuple(caveats)
