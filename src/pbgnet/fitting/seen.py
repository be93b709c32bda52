"""Rows that a model was fitted on can neither test it nor be the bound rows of a prior that comes from it."""

from typing import Any

from pbgnet.errors import VoidCertificateError
from pbgnet.model.model import Model
from pbgnet.tables.units import Units


def refuse_seen(model: Model, views: list[Any], units: Units, subject: str, remedy: str) -> None:
    """`views` are the new rows, as the model's reader recognises them. `subject` is what to call the model."""
    for generation, seen in enumerate(model.seen):
        fitted = f"{subject} {'was transferred from one that was' if generation else 'was'} fitted"
        if share := seen.share_of_rows(views, units.codes):
            raise VoidCertificateError(f"{fitted} on these rows, or on about {share:.0%} of them. {remedy}")
        if share := seen.share_of_groups(units.ids):
            raise VoidCertificateError(
                f"{fitted} on these groups, or on about {share:.0%} of them, going by their ids. Give groups that it "
                "never saw. If these are other groups whose numbering starts again, give them ids of their own."
            )
