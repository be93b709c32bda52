"""`pbgnet export`."""

from pathlib import Path
from typing import Annotated

import typer

from pbgnet.cli import common, outputs


def export(
    model: common.ModelPath,
    data: common.DataPath,
    out: Annotated[Path, typer.Option(help="The ONNX file to write.")],
    target: common.Target = None,
    header: common.Header = None,
    separator: common.Separator = None,
    decimal: common.Decimal = None,
    encoding: common.Encoding = None,
    sheet: common.Sheet = None,
    first_index: common.FirstIndex = None,
    quote: common.Quote = None,
    force: common.Force = False,
    details: common.Details = False,
    as_json: common.AsJson = False,
    text_categories: Annotated[
        bool, typer.Option("--text-categories", help="Make the file take categories as text, and not as indices.")
    ] = False,
) -> None:
    """Write the model's network as ONNX, with its certificate. A model that deploys none has one drawn."""
    from pbgnet import progress
    from pbgnet.files.fitted import read_for_model
    from pbgnet.files.options import ReadOptions
    from pbgnet.storage import read_model_file
    from pbgnet.storage.opening import stated_model

    outputs.check_destination(out, outputs.ONNX, force, model, data)
    fitted = stated_model(read_model_file(model))

    from pbgnet.export.exporting import check_exportable, export_model

    check_exportable(fitted)
    options = ReadOptions(header, separator, decimal, encoding, sheet, first_index, quote)
    rows = read_for_model(data, fitted.schema, labelled=True, target=target, options=options)
    with progress.showing():
        certificate = export_model(fitted, rows.X, rows.y, out, text_categories=text_categories).certificate
    if as_json:
        common.print_json(certificate.to_dict() | {"file": str(out)})
    else:
        common.show(certificate, details)
    common.note(f"Wrote the network to {out}.")
