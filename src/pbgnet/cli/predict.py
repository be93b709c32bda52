"""`pbgnet predict`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from pbgnet.cli import common, outputs
from pbgnet.errors import InputError


def predict(
    model: common.ModelPath,
    data: common.DataPath,
    out: Annotated[
        Path | None, typer.Option(help="A .csv, .tsv, .parquet, .xlsx or .jsonl file; by default, standard output.")
    ] = None,
    target: Annotated[str | None, typer.Option(help="A spare column to leave out, in a file without names.")] = None,
    device: common.Device = "cpu",
    header: common.Header = None,
    separator: common.Separator = None,
    decimal: common.Decimal = None,
    encoding: common.Encoding = None,
    sheet: common.Sheet = None,
    first_index: common.FirstIndex = None,
    quote: common.Quote = None,
    keep: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="A column to copy into the output, such as an id. Repeatable."),
    ] = None,
    scores: Annotated[bool, typer.Option("--scores", help="Add a column with each class's probability.")] = False,
    force: common.Force = False,
) -> None:
    """Write a table with a `prediction` for each row, in the rows' order."""
    import pandas as pd

    from pbgnet import progress
    from pbgnet.atomic import atomic_write
    from pbgnet.files.fitted import kept_columns, read_for_model
    from pbgnet.files.options import ReadOptions
    from pbgnet.files.output import write_csv, write_table
    from pbgnet.files.reading import is_images
    from pbgnet.storage import read_model_file
    from pbgnet.storage.opening import open_model
    from pbgnet.tables.rows import refuse_infinite

    fitted = open_model(read_model_file(model)).require_own()
    labels = fitted.schema.written_labels
    score_names = [f"score_{label}" for label in labels]
    if out is not None:
        columns = [*(keep or ()), "prediction", "abstain", "set", "low", "high", *score_names]
        if is_images(data):
            columns.append("file")
        outputs.check_destination(out, outputs.predictions(columns), force, model, data)
    options = ReadOptions(header, separator, decimal, encoding, sheet, first_index, quote)
    added = ["prediction"]
    if fitted.requirement and fitted.requirement.abstains:
        added.append("abstain")
    if fitted.predictor and fitted.predictor.coverage:
        added += ["low", "high"] if fitted.schema.number else ["set"]
    if scores and fitted.schema.number:
        raise InputError("--scores gives each class's probability, and this model predicts numbers. Leave it out.")
    if clash := [name for name in keep or () if name in added or (scores and name.startswith("score_"))]:
        raise InputError(f"--keep {clash[0]} would clash with a column of the output. Rename that column.")
    rows = read_for_model(data, fitted.schema, labelled=False, target=target, options=options)
    kept = [kept_columns(data, rows, keep).reset_index(drop=True)] if keep else []
    refuse_infinite(rows.X)
    if device != "cpu":
        from pbgnet.devices import check_device

        device = check_device(device)
    with progress.showing():
        found = fitted.predict(rows.X, device=device)

    if scores and (c := fitted.shown_certificate) and c.threshold_rule:
        common.note(f"{c.threshold_rule} That meets its requirement.")
    if unit := fitted.schema.target_unit:
        common.note(f"The predictions and intervals are in {unit}.")
    parts = [] if rows.row_names is None else [pd.DataFrame({"file": rows.row_names})]
    parts += [*kept, pd.DataFrame({"prediction": found.predicted if fitted.schema.number else labels[found.predicted]})]
    if found.abstains is not None:
        parts.append(pd.DataFrame({"abstain": found.abstains}))
    if found.sets is not None and fitted.schema.number:
        parts.append(pd.DataFrame(found.sets, columns=["low", "high"]))
    elif found.sets is not None:
        parts.append(pd.DataFrame({"set": [" | ".join(map(str, labels[each])) for each in found.sets]}))
    if scores:
        parts.append(pd.DataFrame(found.probabilities, columns=score_names))
    table = pd.concat(parts, axis=1)
    if out is None:
        write_csv(table, sys.stdout.buffer)
        return
    with atomic_write(out) as stream:
        write_table(table, stream, out.name)
    common.note(f"Wrote {len(table):,} predictions to {out}.")
