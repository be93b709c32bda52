"""`pbgnet verify`."""

from typing import Annotated, Any

import typer

from pbgnet.cli import common
from pbgnet.errors import InputError

_NOT_REPRODUCED = 3


def verify(
    model: common.ModelPath,
    data: common.DataPath,
    target: common.Target = None,
    groups: common.Groups = None,
    time: common.Time = None,
    header: common.Header = None,
    separator: common.Separator = None,
    decimal: common.Decimal = None,
    encoding: common.Encoding = None,
    sheet: common.Sheet = None,
    first_index: common.FirstIndex = None,
    quote: common.Quote = None,
    details: common.Details = False,
    as_json: common.AsJson = False,
    refit: Annotated[
        bool, typer.Option("--refit", help="Also train again from the seed, to check which rows the prior saw.")
    ] = False,
) -> None:
    """Recompute a certificate from the model and the rows it was fitted on. Exit with 1 if anything differs.

    With --refit, exit with 3 if training again gives another model.
    """
    from pbgnet import progress
    from pbgnet.files.fitted import read_for_model, with_typed_answers
    from pbgnet.files.options import ReadOptions
    from pbgnet.storage import read_model_file
    from pbgnet.tables.units import ROW_ORDER
    from pbgnet.verify import checker

    file = read_model_file(model)
    described = file.parsed()
    certificate = checker.require_certificate(described)
    if described.pretrained is not None and described.pretrained.users_own:
        raise InputError(
            "This model was fitted on your own backbone module, and a model file holds no code. Verify it in "
            "Python: pbgnet.verify.verify(model, X, y, backbone=function), with a function from rows to features."
        )
    options = ReadOptions(header, separator, decimal, encoding, sheet, first_index, quote)
    named = [name for name in (groups, time) if name not in (None, ROW_ORDER)]
    reading = described.fit.clock.reading if described.fit.clock else None
    rows = read_for_model(
        data,
        described.schema,
        labelled=not described.schema.grading,
        target=target,
        options=options,
        also=named,
        time=reading,
    )
    units = {"groups": rows.others.get(groups), "time": rows.others.get(time, time)}
    if described.prediction_columns:
        rows = with_typed_answers(data, rows, described.schema, described.prediction_columns.answers)
    if rows.dialect.target is not None:
        sheet = f" of the sheet {rows.dialect.sheet!r}" if rows.dialect.sheet else ""
        common.note(f"Reading the labels from the column {rows.dialect.target!r}{sheet}.")
    features = None
    if described.pretrained is not None:
        from pbgnet.storage.pretrained import open_backbone

        features = open_backbone(described.pretrained, described.schema.row_shape, None).features

    with progress.showing():
        verdict = checker.verify(file, rows.X, rows.y, backbone=features, **units)
    more: dict[str, Any] = {}
    if refit and verdict.ok:
        from pbgnet.estimators import refitting

        again = refitting.refit(model, rows.X, rows.y, verbose=True, **units)
        verdict, more = again.added_to(verdict), {"refit": again.to_dict()}
        if verdict.failures:
            common.note(str(again))
    if as_json:
        recorded = described.describe(certificate).to_dict()
        common.print_json(verdict.to_dict() | {"claims": recorded.pop("claims"), "certificate": recorded} | more)
    else:
        common.show(verdict, details)
    if not verdict.ok:
        raise typer.Exit(1 if verdict.failures else _NOT_REPRODUCED)
