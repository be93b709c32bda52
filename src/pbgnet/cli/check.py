"""`pbgnet check` and `pbgnet monitor`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import typer

from pbgnet import notices
from pbgnet.cli import common, outputs
from pbgnet.errors import InputError

Source = Annotated[Path, typer.Argument(metavar="MODEL", help="A file from `pbgnet fit`, or from `pbgnet certify`.")]
Page = Annotated[Path | None, typer.Option(help="An HTML page to write for a reviewer.")]


class _Rows(NamedTuple):
    """A file's rows and labels, and each row's group, time and weight if those were asked for."""

    X: Any
    y: Any
    groups: Any
    time: Any
    weights: Any


def check(
    model: Source,
    data: common.DataPath,
    target: common.Target = None,
    groups: common.Groups = None,
    time: common.Time = None,
    independent: common.Independent = False,
    delta: Annotated[float, typer.Option(help="The new claims hold with probability 1 - delta.")] = 0.05,
    metrics: common.Metrics = None,
    prevalence: common.Prevalence = None,
    require: common.Require = None,
    weight: common.Weight = None,
    max_weight: common.MaxWeight = None,
    out: Page = None,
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
    """Certify a model afresh on labelled rows that it never saw. Exit with 1 if they contradict one of its claims.

    For a file from `pbgnet certify`, DATA has the model's new outputs, and the saved threshold applies.
    """
    import pbgnet
    from pbgnet.files.options import ReadOptions

    if out is not None:
        outputs.check_destination(out, outputs.CHECKUP, force, model, data)
    source, own = _open(model)
    grading = own.schema.grading
    given = locals() | {"grade": grading, "lower_is_better": bool(grading and grading.lower_is_better)}
    asked, gates = common.metrics_asked(given), common.gates(given)
    options = ReadOptions(header, separator, decimal, encoding, sheet, first_index, quote)
    groups, time = groups or own.fit.group_column, time or (own.fit.clock.argument if own.fit.clock else None)
    with notices.keeping() as warnings:
        rows = _read(data, own, target, options, groups, time, weight, asked["metrics"] or ())
        if not (prevalence or weight or own.certificate is None or own.certificate.basis.prevalence):
            common.require_prevalence(gates, rows.y)
        more = {"time": rows.time, "independent": independent, "weights": rows.weights, "max_weight": max_weight}
        result = pbgnet.check(source, rows.X, rows.y, rows.groups, delta, **more, **asked)
    c = replace(own.describe(result.certificate, groups), class_mix=result.certificate.class_mix)
    result = replace(result, certificate=c, warnings=tuple(warnings), model_name=model.name, data_name=data.name)
    units = c.n if c.main_claim.unit == "group" else result.rows
    met = common.conclude(result, result.to_dict() if as_json else None, details, [k.outcome(c, units) for k in gates])
    _write(result, out)
    if result.contradicted or not met:
        raise typer.Exit(1)


def monitor(
    model: Source,
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="Every labelled batch so far, oldest first.")],
    target: common.Target = None,
    groups: common.Groups = None,
    independent: Annotated[
        bool, typer.Option("--independent", help="Your word that the rows are in order, and none is given twice.")
    ] = False,
    delta: Annotated[
        float | None, typer.Option(help="The chance of ever raising a false alarm. By default the certificate's.")
    ] = None,
    weight: common.Weight = None,
    max_weight: common.MaxWeight = None,
    out: Page = None,
    header: common.Header = None,
    separator: common.Separator = None,
    decimal: common.Decimal = None,
    encoding: common.Encoding = None,
    sheet: common.Sheet = None,
    first_index: common.FirstIndex = None,
    quote: common.Quote = None,
    force: common.Force = False,
    as_json: common.AsJson = False,
) -> None:
    """Watch a certificate's claims on all the batches since deployment. Exit with 1 if one no longer holds."""
    import pbgnet
    from pbgnet import progress
    from pbgnet.files.options import ReadOptions

    if out is not None:
        outputs.check_destination(out, outputs.MONITORING, force, model, *files)
    paths = [path.resolve() for path in files]
    if twice := [path for path in files if paths.count(path.resolve()) > 1]:
        raise InputError(f"The batch {twice[0]} is given twice. Give each batch once.")
    (source, own), options = _open(model), ReadOptions(header, separator, decimal, encoding, sheet, first_index, quote)
    groups = groups or own.fit.group_column
    with notices.keeping() as warnings, progress.showing():
        parts = [_read(path, own, target, options, groups, None, weight) for path in progress.track(files, "Reading")]
        rows = _Rows(*(_joined(list(each)) for each in zip(*parts, strict=True)))
        more = {"weights": rows.weights, "max_weight": max_weight, "independent": independent}
        batches = [(path.name, part.X.shape[0]) for path, part in zip(files, parts, strict=True)]
        result = pbgnet.monitor(source, rows.X, rows.y, rows.groups, delta, batches=batches, **more)
    result = replace(result, warnings=tuple(warnings), model_name=model.name)
    if as_json:
        common.print_json(result.to_dict())
    else:
        print(result)
    _write(result, out)
    if result.alarm is not None:
        raise typer.Exit(1)


def _open(path: Path) -> tuple[Any, Any]:
    """The estimator or the certificate, and its model."""
    from pbgnet.checking.new_rows import model_in
    from pbgnet.estimators.persistence import load

    source = load(path)
    return source.set_params(verbose=True) if hasattr(source, "set_params") else source, model_in(source)


def _read(
    path: Path, model: Any, target: str | None, options: Any, groups: Any, time: Any, weight: Any, metrics: Any = ()
) -> _Rows:
    from pbgnet.checking.new_rows import for_new_outputs
    from pbgnet.claims.reported import find
    from pbgnet.files.fitted import read_for_model, with_typed_answers
    from pbgnet.guards.sampling import refuse_unused_weights
    from pbgnet.tables.units import ROW_ORDER

    if model.prediction_columns:
        model = for_new_outputs(model, scored=any(find(each)[0].metric.reads_scores for each in metrics))
    schema, columns, clock = model.schema, model.prediction_columns, model.fit.clock
    subgroups = [each.column for each in model.fit.breakdowns]
    needed = [name for name in (groups, time, weight, *subgroups) if name not in (None, ROW_ORDER)]
    reading = clock.reading if clock else None
    rows = read_for_model(
        path, schema, labelled=not schema.grading, target=target, options=options, also=needed, time=reading
    )
    if columns:
        rows = with_typed_answers(path, rows, schema, columns.answers)
    if weight is None and rows.typed is not None:
        read = [each.name for each in schema.columns or () if each.used] or list(schema.headings)
        refuse_unused_weights(rows.typed, [*read, *needed, rows.dialect.target, columns and columns.weight])
    return _Rows(rows.X, rows.y, rows.others.get(groups), rows.others.get(time, time), rows.others.get(weight))


def _joined(parts: list[Any]) -> Any:
    import numpy as np
    import pandas as pd
    from scipy import sparse

    if parts[0] is None or len(parts) == 1:
        return parts[0]
    if all(isinstance(part, pd.DataFrame | pd.Series) for part in parts):
        return pd.concat(parts, ignore_index=True)
    return sparse.vstack(parts, "csr") if sparse.issparse(parts[0]) else np.concatenate(parts)


def _write(result: Any, out: Path | None) -> None:
    if out is not None:
        from pbgnet.report import write_report

        write_report(result, out)
        common.note(f"Wrote the page to {out}.")
