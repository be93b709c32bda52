"""The tables of classes and subgroups, and the confusion matrix, arranged for a page."""

from collections.abc import Sequence
from typing import Any

from pbgnet.claims.certificate import Certificate
from pbgnet.claims.questions import TABLES
from pbgnet.claims.sentences import table_rows

# A wider table would not fit a page, and is given as a list.
_MOST_COLUMNS = 8
_MOST_LISTED_CONFUSIONS = 20


def claim_tables(c: Certificate) -> dict[str, Any]:
    tables = {section: table_rows(c, section) for section in TABLES}
    return {
        section: {"rows": rows, "first": next(iter(rows.values())), "wide": len(next(iter(rows.values()))) > 4}
        for section, rows in tables.items()
        if rows
    }


def confusion_table(cells: Sequence[tuple[int, int, int]], labels: Sequence[str]) -> dict[str, Any] | None:
    """The whole matrix, or for many classes the commonest mistakes."""
    if not cells:
        return None
    if len(labels) > _MOST_COLUMNS:
        mistakes = sorted((cell for cell in cells if cell[0] != cell[1]), key=lambda cell: -cell[2])
        return {"mistakes": [(labels[a], labels[b], rows) for a, b, rows in mistakes[:_MOST_LISTED_CONFUSIONS]]}
    counts = {cell[:2]: cell[2] for cell in cells}
    return {"matrix": [(label, [counts.get((a, b), 0) for b in range(len(labels))]) for a, label in enumerate(labels)]}
