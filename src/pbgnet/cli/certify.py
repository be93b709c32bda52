"""`pbgnet certify` and `pbgnet plan`. Neither loads torch."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from pbgnet import notices
from pbgnet.cli import common, outputs
from pbgnet.errors import InputError


def certify(
    data: Annotated[Path, typer.Argument(metavar="FILE", help="A table of true labels and a model's outputs.")],
    truth: Annotated[str, typer.Option(metavar="COLUMN", help="The column of true labels.")],
    prediction: Annotated[str | None, typer.Option(metavar="COLUMN", help="The column of predictions.")] = None,
    score: Annotated[
        list[str] | None,
        typer.Option(
            metavar="[LABEL=]COLUMN",
            help="A column of scores: one for two classes, or one for each. Repeatable. In 'p_*', the * is the class.",
        ),
    ] = None,
    score_scale: Annotated[
        str | None,
        typer.Option(metavar="SCALE", help="probability, percent or log-odds. By default the scores' values tell."),
    ] = None,
    versus: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Another model's predictions, to compare with.")
    ] = None,
    out: Annotated[Path | None, typer.Option(help="A file to save the certificate in, for verify and report.")] = None,
    delta: common.Delta = 0.05,
    max_miss_rate: common.MaxMissRate = None,
    min_precision: common.MinPrecision = None,
    max_answered_error: common.MaxAnsweredError = None,
    coverage: common.Coverage = None,
    for_each: common.ForEach = None,
    regression: common.Regression = False,
    tolerance: common.Tolerance = None,
    report_by: common.ReportBy = None,
    groups: common.Groups = None,
    time: common.Time = None,
    independent: common.Independent = False,
    header: common.Header = None,
    separator: common.Separator = None,
    decimal: common.Decimal = None,
    encoding: common.Encoding = None,
    sheet: common.Sheet = None,
    quote: common.Quote = None,
    exact_labels: common.ExactLabels = None,
    force: common.Force = False,
    details: common.Details = False,
    as_json: common.AsJson = False,
) -> None:
    """Certify any model from a file of its predictions or scores, on labelled rows that it never saw."""
    asked = common.request(locals())

    from pbgnet.files.reading import ReadOptions, read_data
    from pbgnet.model.goals import Request
    from pbgnet.predictions.certifying import certify_table
    from pbgnet.predictors.prediction_columns import PredictionColumns

    if prediction is None and not score:
        raise InputError("Name the column of the model's outputs, with --prediction or --score.")
    if out is not None:
        outputs.check_destination(out, outputs.CERTIFICATE, force, data)
    request = Request.of(asked)
    # Spellings are merged later, once the labels are known to be classes and not open answers.
    options = ReadOptions(header, separator, decimal, encoding, sheet, None, quote, True, regression=regression)
    with notices.keeping():
        rows = read_data(data, target=truth, options=options)
        if rows.typed is None:
            raise InputError(
                f"{data} is no table with named columns. Save the labels and the outputs as CSV or Parquet."
            )
        truths, spellings = _truths(rows.y, regression, exact_labels)
        first, second = (name and _column(rows, name) for name in (prediction, versus))
        # Answers are read as they were typed, like the labels.
        table = rows.X.assign(**{name: rows.typed[name] for name in (first, second) if name and not regression})
        columns, scores = PredictionColumns(first, versus=second), _scores(rows, score or [])
        model = certify_table(table, truths, columns, scores, request, groups, time, score_scale)
    model = replace(model, schema=replace(model.schema, dialect=replace(rows.dialect, label_spellings=spellings)))
    if as_json:
        common.print_json(common.certificate_json(model.shown_certificate))
    else:
        common.show(model.shown_certificate, details)
    if out is not None:
        from pbgnet.storage.model_file import ModelFile, write_model_file

        write_model_file(ModelFile.of(model), out)
        common.note(f"Saved the certificate to {out}.")


def _truths(y: Any, regression: bool, exact_labels: bool | None) -> tuple[Any, tuple[tuple[str, str], ...]]:
    """The truths, and how the file spells their classes."""
    from pbgnet.tables.labels import are_open_answers, clean_labels, label_spellings
    from pbgnet.tables.schema import Truths

    if regression:
        return Truths.of_numbers(y), ()
    if are_open_answers(y, declared=bool(exact_labels)):
        return Truths.of_open_answers(y), ()
    labels = clean_labels(y, exact=bool(exact_labels))
    spellings = label_spellings(y, labels, may_merge=exact_labels is False)
    return Truths.of_classes(labels, declared=bool(exact_labels)), spellings


def _column(rows: Any, name: str) -> str:
    from pbgnet.files.naming import find_column
    from pbgnet.tables.names import listing

    names = list(rows.typed.columns)
    if (j := find_column(name, names)) is None:
        raise InputError(f"There is no column {name!r}. The columns are {listing(names)}.")
    if names[j] not in rows.X:
        raise InputError(f"{name!r} is the column of true labels. Name the column of the model's outputs.")
    return str(names[j])


def _scores(rows: Any, declared: list[str]) -> dict[str, str | None]:
    """Each column of scores, with its class if the user named that."""
    found: dict[str, str | None] = {}
    for each in declared:
        label, _, name = ("", "", each) if each in rows.X else each.rpartition("=")
        pattern = re.compile("(.+)".join(map(re.escape, name.split("*", 1))))
        matches = {column: match[1] for column in rows.X if "*" in name and (match := pattern.fullmatch(column))}
        found |= matches or {_column(rows, name): label or None}
    return found


def plan(
    max_error: Annotated[float | None, typer.Option(metavar="R", help="The error that you want to certify.")] = None,
    expected_error: Annotated[float | None, typer.Option(metavar="R", help="The error that you expect.")] = None,
    max_miss_rate: Annotated[
        float | None, typer.Option(metavar="R", help="Or the share of one class's misses.")
    ] = None,
    expected_miss_rate: Annotated[float | None, typer.Option(metavar="R", help="The share that you expect.")] = None,
    prevalence: Annotated[float | None, typer.Option(metavar="R", help="That class's share of the rows.")] = None,
    power: Annotated[float, typer.Option(help="How likely the certificate is to meet the requirement.")] = 0.8,
    delta: common.Delta = 0.05,
    as_json: common.AsJson = False,
) -> None:
    """Say how many labelled rows a requirement will take."""
    from pbgnet.certify.planning import rows_needed
    from pbgnet.claims.wording import confidence

    of_misses = {"max_miss_rate": max_miss_rate, "expected_miss_rate": expected_miss_rate, "prevalence": prevalence}
    rows = rows_needed(max_error, expected_error, power, delta=delta, **of_misses)
    if as_json:
        common.print_json({"rows": rows, "power": power, "delta": delta})
        return
    level, expected = max_error or max_miss_rate or 0, expected_error or expected_miss_rate or 0
    rate, among = (
        ("miss rate", f", of which about {rows * prevalence:,.0f} will be of that class")
        if prevalence
        else ("error", "")
    )
    print(
        f"You need {rows:,} labelled rows that the model never saw{among}.\n"
        f"If its {rate} is {100 * expected:g}%, they have a chance of {100 * power:g}% or more to certify at most "
        f"{100 * level:g}%, with {confidence(delta)} confidence.\n"
        "`pbgnet fit` certifies on 40% of its rows, so it needs 2.5 times as many."
    )
