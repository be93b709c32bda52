"""`pbgnet export`."""

from pathlib import Path
from typing import Annotated

import typer

from pbgnet.cli import common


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
    as_json: common.AsJson = False,
) -> None:
    """Draw one sign network, certify it on the training data, and write it as ONNX."""
    from pbgnet.io.options import ReadOptions
    from pbgnet.storage import read_model_file

    common.check_destination(out, model, data)
    file = read_model_file(model)

    from pbgnet.estimators.persistence import from_model_file
    from pbgnet.export import export_onnx
    from pbgnet.export.refusals import check_exportable

    network, backbone = file.header["network"], file.header["backbone"]
    check_exportable(network["family"], network["sizes"], backbone and backbone["kind"])
    rows = common.read_for_model(
        data,
        file.header,
        labelled=True,
        target=target,
        options=ReadOptions(header, separator, decimal, encoding, sheet, first_index),
    )
    certificate = export_onnx(from_model_file(file).set_params(verbose=True), rows.X, rows.y, out).certificate
    if as_json:
        common.print_json(certificate.to_dict() | {"file": str(out)})
    else:
        print(certificate)
    common.note(f"Wrote the network to {out}.")
