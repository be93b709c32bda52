"""Arguments and steps that several commands share."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from pbgnet.atomic import check_writable
from pbgnet.errors import InputError

if TYPE_CHECKING:
    from pbgnet.io.files import Data, ReadOptions

ModelPath = Annotated[Path, typer.Argument(metavar="MODEL", help="A model file from `pbgnet fit`.")]
DataPath = Annotated[
    Path, typer.Argument(metavar="DATA", help="CSV, TSV, Parquet, xlsx, .npz, LIBSVM, or a folder of images.")
]
Target = Annotated[str | None, typer.Option(help="A table's label column: a name, a position from 1, or last.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
Device = Annotated[str, typer.Option(help="A torch device, such as cpu or cuda.")]
Header = Annotated[bool | None, typer.Option("--header/--no-header", help="Whether a table names its columns.")]
Separator = Annotated[str | None, typer.Option(help="The field separator, or tab or space.")]
Decimal = Annotated[str | None, typer.Option(help="The decimal mark: . or ,")]
Encoding = Annotated[str | None, typer.Option(help="The text encoding, such as cp1252.")]
Sheet = Annotated[str | None, typer.Option(help="The sheet of a workbook.")]
FirstIndex = Annotated[int | None, typer.Option(help="The first feature index of a LIBSVM file: 0 or 1.")]


def note(message: str) -> None:
    """Tell the user something without touching standard output."""
    print(message, file=sys.stderr, flush=True)


def print_json(value: dict[str, Any]) -> None:
    print(json.dumps(value, indent=2, allow_nan=False))


def check_destination(out: Path, *inputs: Path) -> None:
    """Refuse, before any long work, an output that cannot be written or would replace an input."""
    if out.is_file() and any(path.exists() and out.samefile(path) for path in inputs):
        raise InputError(f"--out {out} is also an input, which would be lost. Choose another name.")
    if out.is_dir() or out.is_file() or not out.exists():
        check_writable(out)


def read_for_model(
    path: Path, model: dict[str, Any], *, labelled: bool, target: str | None = None, options: "ReadOptions"
) -> "Data":
    """Read a file in the way that the model's training file was read. `model` is a model file's header."""
    from dataclasses import replace

    from pbgnet.io.files import read_data
    from pbgnet.io.limits import MAX_COLUMNS
    from pbgnet.sample.columns import match_columns
    from pbgnet.sample.names import locate

    origin, shape = model["data"].get("file") or {}, model["data"]["row_shape"]
    columns = model["columns"] or []
    names = model["feature_names"] or []
    # Numbered names would hide the header, in which a target may be named.
    if not names and not target and len(shape) == 1 and shape[0] <= MAX_COLUMNS:
        names = [f"column {j + 1}" for j in range(shape[0])]
    if options.first_index is None:
        options = replace(options, first_index=origin.get("first_index"))

    def read(label_column: str | None) -> "Data":
        return read_data(
            path,
            target=label_column,
            columns=names if len(names) <= MAX_COLUMNS else None,
            image_shape=(shape[0], shape[1], shape[2]) if len(shape) == 3 else None,
            n_features=shape[0] if len(shape) == 1 else None,
            target_position=origin.get("target_position"),
            options=options,
        )

    data = read((target or origin.get("target")) if labelled else None)
    if labelled and data.y is None:
        present = list(getattr(data.X, "columns", ()))
        others = set(range(len(present))) - set(locate(names, present))
        if data.target_position is None and len(others) != 1:
            raise InputError(f"{path} has no labels, or it is not clear which column holds them. Give --target.")
        # "column 3" is a position even where some column is called "3".
        data = read(f"column {data.target_position or others.pop() + 1}")
    if hasattr(data.X, "columns") and names:
        ignored = [column["name"] for column in columns if column["kind"] == "ignored"]
        X = match_columns(data.X, names, ignored)
        return replace(data, X=X if model["feature_names"] else X.set_axis(range(len(names)), axis=1))
    return data
