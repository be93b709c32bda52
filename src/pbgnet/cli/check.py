"""`pbgnet check`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from pbgnet import notices
from pbgnet.cli import common, outputs


def check(
    model: common.ModelPath,
    data: common.DataPath,
    target: common.Target = None,
    groups: common.Groups = None,
    time: common.Time = None,
    independent: common.Independent = False,
    delta: Annotated[float, typer.Option(help="The new claims hold with probability 1 - delta.")] = 0.05,
    out: Annotated[Path | None, typer.Option(help="An HTML page to write for a reviewer.")] = None,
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
) -> None:
    """Certify a model afresh on labelled rows that it never saw. Exit with 1 if they contradict one of its claims."""
    from pbgnet import checking
    from pbgnet.estimators.persistence import load_estimator
    from pbgnet.files.fitted import read_for_model
    from pbgnet.files.options import ReadOptions
    from pbgnet.tables.units import ROW_ORDER

    if out is not None:
        outputs.check_destination(out, outputs.CHECKUP, force, model, data)
    fitted, options = (
        load_estimator(model).set_params(verbose=True),
        ReadOptions(header, separator, decimal, encoding, sheet, first_index, quote),
    )
    fit = fitted.model_.fit
    groups, time = groups or fit.group_column, time or (fit.clock.argument if fit.clock else None)
    group_column = groups
    needed = [
        name for name in (groups, time, *(each.column for each in fit.breakdowns)) if name not in (None, ROW_ORDER)
    ]
    with notices.keeping() as warnings:
        schema, reading = fitted.model_.schema, fit.clock.reading if fit.clock else None
        rows = read_for_model(data, schema, labelled=True, target=target, options=options, also=needed, time=reading)
        groups, time = rows.others.get(groups), rows.others.get(time, time)
        result = checking.check(fitted, rows.X, rows.y, groups, delta, time=time, independent=independent)
    new = fitted.model_.describe(result.certificate, group_column)
    result = replace(result, certificate=new, warnings=tuple(warnings), model_name=model.name, data_name=data.name)
    if as_json:
        common.print_json(result.to_dict())
    else:
        common.show(result, details)
    if out is not None:
        from pbgnet.report import write_report

        write_report(result, out)
        common.note(f"Wrote the page to {out}.")
    if result.contradicted:
        raise typer.Exit(1)
