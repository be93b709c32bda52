"""`pbgnet verify`."""

from functools import partial

import typer

from pbgnet.cli import common
from pbgnet.errors import InputError


def verify(
    model: common.ModelPath,
    data: common.DataPath,
    target: common.Target = None,
    header: common.Header = None,
    separator: common.Separator = None,
    decimal: common.Decimal = None,
    encoding: common.Encoding = None,
    sheet: common.Sheet = None,
    first_index: common.FirstIndex = None,
    as_json: common.AsJson = False,
) -> None:
    """Recompute a certificate from the model and the rows it was fitted on. Exit with 1 if anything differs."""
    from pbgnet import progress
    from pbgnet.io.options import ReadOptions
    from pbgnet.storage import read_model_file
    from pbgnet.verify import checker

    file = read_model_file(model)
    checker.require_certificate(file.header)
    kind = file.header["backbone"] and file.header["backbone"]["kind"]
    if kind == "module":
        raise InputError(
            "This model was fitted on your own backbone module, and a model file holds no code. Verify it in "
            "Python: pbgnet.verify.verify(model, X, y, backbone=function), with a function from rows to features."
        )
    rows = common.read_for_model(
        data,
        file.header,
        labelled=True,
        target=target,
        options=ReadOptions(header, separator, decimal, encoding, sheet, first_index),
    )
    features = None
    if kind == "pretrained":
        from pbgnet.estimators.persistence import load_backbone

        backbone = load_backbone(file)
        assert backbone is not None
        features = partial(backbone.features, device="cpu")

    with progress.showing():
        verdict = checker.verify(file, rows.X, rows.y, backbone=features)
    if as_json:
        recorded = {"certificate": file.header["certificate"]}
        common.print_json(verdict.to_dict() | recorded)
    else:
        print(verdict)
    if not verdict.ok:
        raise typer.Exit(1)
