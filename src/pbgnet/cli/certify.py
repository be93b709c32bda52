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
    data: Annotated[
        Path, typer.Argument(metavar="FILE", help="A table of true labels and a model's outputs, or of grades.")
    ],
    truth: Annotated[str | None, typer.Option(metavar="COLUMN", help="The column of true labels.")] = None,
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
    grade: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="In place of a truth: each row's grade, whose mean is bounded.")
    ] = None,
    grade_range: Annotated[
        str | None,
        typer.Option("--range", metavar="LOW,HIGH", help="The least and largest possible grade: 0,1 by default."),
    ] = None,
    lower_is_better: Annotated[
        bool, typer.Option("--lower-is-better", help="The grade is a cost or an error.")
    ] = False,
    judge: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="A cheap grade for every row, if a random few have a true one.")
    ] = None,
    versus: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="Another model's predictions or grades, to compare with. Repeatable."),
    ] = None,
    margin: Annotated[
        float | None, typer.Option(metavar="R", help="Exit with 1 unless it is certified as no worse by more than R.")
    ] = None,
    metrics: common.Metrics = None,
    prevalence: common.Prevalence = None,
    require: common.Require = None,
    weight: common.Weight = None,
    max_weight: common.MaxWeight = None,
    sequential: Annotated[
        bool, typer.Option("--sequential", help="Stay true if you add rows and certify again until you are content.")
    ] = False,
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
    """Certify any model from a file of its predictions, scores or grades, on rows that it never saw."""
    asked, gates = common.request(locals()), common.gates(locals())
    asked |= {"score_scale": score_scale, "sequential": sequential, "max_weight": max_weight, "margin": margin}
    _refuse_mixed_flags(locals())

    from pbgnet.certify.gate import margin_outcome
    from pbgnet.files.reading import ReadOptions, read_data
    from pbgnet.guards.sampling import refuse_unused_weights
    from pbgnet.predictions.sampling import check_labelling
    from pbgnet.predictions.table import TableRequest, certify_table
    from pbgnet.predictors.prediction_columns import PredictionColumns
    from pbgnet.tables.labels import only_labelled
    from pbgnet.tables.schema import Truths

    if out is not None:
        outputs.check_destination(out, outputs.CERTIFICATE, force, data)
    request = TableRequest.of(asked)
    # Spellings are merged later, once the labels are known to be classes and not open answers.
    options = ReadOptions(
        header, separator, decimal, encoding, sheet, None, quote, True, regression=regression or bool(grade)
    )
    with notices.keeping():
        rows = read_data(data, target=truth or grade, options=options, raw_labels=True)
        if (typed := rows.typed) is None:
            raise InputError(
                f"{data} is no table with named columns. Save the labels and the outputs as CSV or Parquet."
            )
        if grade is not None:  # it was read as the target, so that the reader could find the table by its name
            position, grade = (rows.dialect.target_position or 1) - 1, rows.dialect.target
            rows.X.insert(position, grade, rows.y)
            rows = replace(rows, dialect=replace(rows.dialect, target=None, target_position=None))
        named = {"prediction": prediction, "grade": grade, "judge": judge, "weight": weight}
        found: dict[str, Any] = {role: _column(rows, name) for role, name in named.items() if name is not None}
        columns = PredictionColumns(**found, versus=tuple(_column(rows, name) for name in versus or ()))
        # Answers are read as they were typed, like the labels.
        table = rows.X.assign(**{name: typed[name] for name in columns.answers if not regression})
        scores, spellings = _scores(rows, score or []), tuple[tuple[str, str], ...]()
        if weight is None:
            used = [*columns.names, *scores, groups, time, *asked.get("report_by", ())]
            refuse_unused_weights(table, used)
        if grade is not None:
            truths = Truths.of_grades(len(table), _range(grade_range), lower_is_better)
        else:
            own = [*columns.answers[: bool(prediction)], *scores]
            labelled, tested = _labelled(table[own[0]], rows.y, bool(weight), exact_labels)
            largest = check_labelling(table, tested, own, groups, columns.weight, max_weight)
            request = replace(request, max_weight=largest)
            table, y = only_labelled(labelled, table, rows.y)
            truths, spellings = _truths(y, regression, exact_labels)
        if not (prevalence or weight):
            common.require_prevalence(gates, truths.labels)
        model = certify_table(table, truths, columns, scores, request, groups, time, len(rows.X) - len(table))
    model = replace(model, schema=replace(model.schema, dialect=replace(rows.dialect, label_spellings=spellings)))
    c: Any = model.shown_certificate
    outcomes = [gate.outcome(c, model.fit.units) for gate in gates]
    outcomes += [margin_outcome(each, c, model.fit.units) for each in c.comparisons if margin is not None]
    met = common.conclude(c, common.certificate_json(c) if as_json else None, details, outcomes)
    if out is not None:
        from pbgnet.storage.model_file import ModelFile, write_model_file

        write_model_file(ModelFile.of(model), out)
        common.note(f"Saved the certificate to {out}.")
    if not met:
        raise typer.Exit(1)


def _refuse_mixed_flags(given: dict[str, Any]) -> None:
    """A file has either grades, or a truth with a model's outputs."""
    if given["grade"] is not None:
        others = ("truth", "prediction", "score", "regression", "tolerance", "coverage", "prevalence", "score_scale")
        for name in (*others, "max_miss_rate", "min_precision", "max_answered_error"):
            if given[name] not in (None, False):
                raise InputError(f"--{name.replace('_', '-')} is not for grades. Leave out either it or --grade.")
    elif given["grade_range"] or given["judge"] or given["lower_is_better"]:
        raise InputError("--range, --lower-is-better and --judge are for grades. Name their column with --grade.")
    elif given["truth"] is None:
        raise InputError("Name the column of true labels with --truth, or a column of grades with --grade.")
    elif given["prediction"] is None and not given["score"]:
        raise InputError("Name the column of the model's outputs, with --prediction or --score.")


def _range(text: str | None) -> Any:
    return (0, 1) if text is None else tuple(text.split(","))


def _labelled(answers: Any, y: Any, weighted: bool, exact: bool | None) -> tuple[Any, Any]:
    """Which rows are kept, and which have a label for sure.

    A word such as NA may be a class. Without weights such rows are kept, so that the user is asked about them.
    """
    from pbgnet.tables.labels import has_label

    labelled, filled = has_label(y, words=not exact), has_label(y)
    if weighted:
        return labelled, labelled
    return filled, filled if answers.isin(y[filled & ~labelled]).any() else labelled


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
