"""`pbgnet predict`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from pbgnet.cli import common


def predict(
    model: common.ModelPath,
    data: common.DataPath,
    out: Annotated[Path | None, typer.Option(help="The CSV to write; by default, standard output.")] = None,
    device: common.Device = "cpu",
    header: common.Header = None,
    separator: common.Separator = None,
    decimal: common.Decimal = None,
    encoding: common.Encoding = None,
    sheet: common.Sheet = None,
    first_index: common.FirstIndex = None,
) -> None:
    """Write a CSV with a `prediction` for each row, in the rows' order."""
    import pandas as pd

    from pbgnet.atomic import atomic_write
    from pbgnet.io.fitted import read_for_model
    from pbgnet.io.options import ReadOptions
    from pbgnet.io.output import write_csv
    from pbgnet.storage import read_model_file

    if out is not None:
        common.check_destination(out, model, data)
    file = read_model_file(model)
    rows = read_for_model(
        data,
        file.parsed().schema,
        labelled=False,
        options=ReadOptions(header, separator, decimal, encoding, sheet, first_index),
    )

    from pbgnet.estimators.persistence import from_model_file

    table = pd.DataFrame({"prediction": from_model_file(file, device=device).set_params(verbose=True).predict(rows.X)})
    if rows.row_names is not None:
        table.insert(0, "file", rows.row_names)
    if out is None:
        write_csv(table, sys.stdout.buffer)
        return
    with atomic_write(out) as stream:
        write_csv(table, stream)
    common.note(f"Wrote {len(table):,} predictions to {out}.")
