"""Arguments and steps that several commands share."""

import json
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

ModelPath = Annotated[Path, typer.Argument(metavar="MODEL", help="A model file from `pbgnet fit`.")]
DataPath = Annotated[
    Path,
    typer.Argument(
        metavar="DATA", help="A table (CSV, Parquet, workbook, JSON, Stata…), .npz, LIBSVM, or a folder of images."
    ),
]
Target = Annotated[str | None, typer.Option(help="A table's label column: a name, a position from 1, or last.")]
Groups = Annotated[
    str | None, typer.Option(metavar="COLUMN", help="The column of ids, such as patients, whose rows belong together.")
]
Time = Annotated[
    str | None,
    typer.Option(metavar="COLUMN", help="The column of dates or times, or row-order if the rows are in order of time."),
]
Independent = Annotated[
    bool, typer.Option("--independent", help="Your word that the rows are independent. The certificate shows it.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
Details = Annotated[bool, typer.Option("--details", help="Print the theorems and every figure too.")]
Force = Annotated[bool, typer.Option("--force", help="Replace whatever file --out names.")]
Device = Annotated[str, typer.Option(help="A torch device, such as cpu or cuda.")]
Header = Annotated[bool | None, typer.Option("--header/--no-header", help="Whether a table names its columns.")]
Separator = Annotated[str | None, typer.Option(help="The field separator, or tab or space.")]
Decimal = Annotated[str | None, typer.Option(help="The decimal mark: . or ,")]
Quote = Annotated[str | None, typer.Option(help="The mark around quoted fields: \", ' or none.")]
Encoding = Annotated[str | None, typer.Option(help="The text encoding, such as cp1252.")]
Sheet = Annotated[str | None, typer.Option(help="The sheet of a workbook.")]
FirstIndex = Annotated[int | None, typer.Option(help="The first feature index of a LIBSVM file: 0 or 1.")]


def note(message: str) -> None:
    """Tell the user something without touching standard output."""
    print(message, file=sys.stderr, flush=True)


def show(result: Any, details: bool) -> None:
    print(result.details() if details else result)


def print_json(value: dict[str, Any]) -> None:
    print(json.dumps(value, indent=2, allow_nan=False))
