"""Arguments and steps that several commands share."""

import json
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from pbgnet.errors import InputError

ModelPath = Annotated[Path, typer.Argument(metavar="MODEL", help="A model file from `pbgnet fit`.")]
DataPath = Annotated[
    Path,
    typer.Argument(
        metavar="DATA", help="A table (CSV, Parquet, workbook, JSON, Stata…), .npz, LIBSVM, or a folder of images."
    ),
]
Target = Annotated[str | None, typer.Option(help="A table's label column: a name, a position from 1, or last.")]
Groups = Annotated[
    str | None, typer.Option(metavar="COLUMN", help="The column of ids, such as patients, whose rows belong together.")
]
Time = Annotated[
    str | None,
    typer.Option(metavar="COLUMN", help="The column of dates or times, or row-order if the rows are in order of time."),
]
Independent = Annotated[
    bool, typer.Option("--independent", help="Your word that the rows are independent. The certificate shows it.")
]
Delta = Annotated[float, typer.Option(help="The certificate holds with probability 1 - delta.")]
MaxMissRate = Annotated[
    str | None, typer.Option(metavar="LABEL=R", help="Set the threshold so that at most R of a class is missed.")
]
MinPrecision = Annotated[
    str | None, typer.Option(metavar="LABEL=R", help="Set it so that at least R of those predictions are right.")
]
MaxAnsweredError = Annotated[
    float | None, typer.Option(metavar="R", help="Abstain on the least sure rows, so that the rest err at most R.")
]
Coverage = Annotated[
    float | None,
    typer.Option(metavar="R", help="Give sets of classes, or intervals, that hold the truth for R of the rows."),
]
ForEach = Annotated[
    str | None, typer.Option(help="class or subgroup: the coverage, or a miss rate in subgroups, must hold for each.")
]
Regression = Annotated[bool, typer.Option("--regression", help="The truth is a number, and not a class.")]
Tolerance = Annotated[float | None, typer.Option(help="How far off a number may be, and not count as an error.")]
ReportBy = Annotated[
    list[str] | None, typer.Option(metavar="COLUMN[=A,B]", help="A column whose values get claims. Repeatable.")
]
Metrics = Annotated[
    list[str] | None,
    typer.Option(
        "--metric", metavar="NAME[:LABEL]", help="A further metric, such as f1, recall or roc_auc. Repeatable."
    ),
]
Prevalence = Annotated[
    list[str] | None,
    typer.Option(metavar="LABEL=R", help="A class's share of new rows, if these have another mix. Repeatable."),
]
Require = Annotated[
    list[str] | None,
    typer.Option(metavar="'NAME>=R'", help="Exit with 1 unless this is certified, as in 'f1>=0.8'. Repeatable."),
]
Weight = Annotated[
    str | None, typer.Option(metavar="COLUMN", help="Sampling weights: one over each row's chance to be labelled.")
]
MaxWeight = Annotated[float | None, typer.Option(help="The largest weight that any row could have had.")]
ExactLabels = Annotated[
    bool | None,
    typer.Option(
        "--exact-labels/--merge-labels",
        help="Take labels as they are written, NA and numbers too; or merge such spellings as 1.1 and 1.10.",
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
Details = Annotated[bool, typer.Option("--details", help="Print the theorems and every figure too.")]
Force = Annotated[bool, typer.Option("--force", help="Replace whatever file --out names.")]
Device = Annotated[str, typer.Option(help="A torch device, such as cpu or cuda.")]
Header = Annotated[bool | None, typer.Option("--header/--no-header", help="Whether a table names its columns.")]
Separator = Annotated[str | None, typer.Option(help="The field separator, or tab or space.")]
Decimal = Annotated[str | None, typer.Option(help="The decimal mark: . or ,")]
Quote = Annotated[str | None, typer.Option(help="The mark around quoted fields: \", ' or none.")]
Encoding = Annotated[str | None, typer.Option(help="The text encoding, such as cp1252.")]
Sheet = Annotated[str | None, typer.Option(help="The sheet of a workbook.")]
FirstIndex = Annotated[int | None, typer.Option(help="The first feature index of a LIBSVM file: 0 or 1.")]


def note(message: str) -> None:
    """Tell the user something without touching standard output."""
    print(message, file=sys.stderr, flush=True)


def show(result: Any, details: bool) -> None:
    print(result.details() if details else result)


def print_json(value: dict[str, Any]) -> None:
    print(json.dumps(value, indent=2, allow_nan=False))


def request(given: dict[str, Any]) -> dict[str, Any]:
    """The parameters that say what to certify, from a command's arguments. Those that were left out are absent."""
    from pbgnet.claims.ledger import check_delta

    asked = {name: given[name] for name in ("max_answered_error", "coverage", "for_each", "tolerance", "independent")}
    asked |= {name: _rate(f"--{name.replace('_', '-')}", given[name]) for name in ("max_miss_rate", "min_precision")}
    asked |= {"report_by": _report_by(given["report_by"] or []), "delta": check_delta(given["delta"])}
    asked |= metrics_asked(given)
    return {name: value for name, value in asked.items() if value is not None}


def metrics_asked(given: dict[str, Any]) -> dict[str, Any]:
    """`metrics` and `prevalence`. The metrics include those that a requirement names."""
    names = [*(given["metrics"] or ()), *(gate.metric for gate in gates(given) if gate.needs_claims)]
    shares = [pair for text in given["prevalence"] or () for pair in (_rate("--prevalence", text) or {}).items()]
    if len(dict(shares)) < len(shares):
        raise InputError("--prevalence names one class twice. Keep one of them.")
    return {"metrics": names or None, "prevalence": dict(shares) or None}


def gates(given: dict[str, Any]) -> list[Any]:
    if not given["require"]:
        return []
    from pbgnet.certify.gate import Gate

    found = [Gate.parse(text, lower_is_better=given.get("lower_is_better", False)) for text in given["require"]]
    for gate in (gate for gate in found if not gate.needs_claims and "grade" in given):
        if (gate.name == "mean") != (given["grade"] is not None):
            raise InputError(
                f"--require {gate.text!r} does not fit. Use mean with --grade, and another metric without."
            )
    return found


def require_prevalence(found: list[Any], labels: Any) -> None:
    """Where neither a prevalence nor weights are given."""
    if any(gate.name.startswith("precision") for gate in found):
        import pandas as pd

        from pbgnet.guards.sampling import refuse_balanced_classes

        refuse_balanced_classes(pd.Series(labels).value_counts().to_numpy())


def conclude(result: Any, fields: dict[str, Any] | None, details: bool, outcomes: list[Any]) -> bool:
    """Print the result, or its JSON `fields`, with what became of each requirement. True if all were met."""
    if fields is not None:
        print_json(fields | {"requirements": [each.to_dict() for each in outcomes]})
    else:
        show(result, details)
        if outcomes:
            print("", *outcomes, sep="\n")
        basis = getattr(result, "certificate", result).basis
        if any(each.more for each in outcomes) and not basis.sequential:
            remedy = "and give the same share of them a true grade" if basis.judged else "or certify --sequential"
            print(f"Adding rows until it passes would overstate the confidence. Use new rows, {remedy}.")
    return all(each.met for each in outcomes)


def certificate_json(certificate: Any) -> dict[str, Any]:
    return dict(certificate.to_dict()) | {"weak": certificate.weak, "assumptions": certificate.assumptions}


def _rate(flag: str, text: str | None) -> dict[str, float] | None:
    if text is None:
        return None
    label, _, rate = text.rpartition("=")
    try:
        if label:
            return {label: float(rate)}
    except ValueError:
        pass
    raise InputError(f"{flag} {text!r} is not a class and a rate. Write it as LABEL=RATE, such as died=0.1.")


def _report_by(declarations: list[str]) -> dict[str, list[str] | None] | None:
    """A column that is named again gains those values too."""
    columns: dict[str, list[str] | None] = {}
    for name, equals, values in (declaration.partition("=") for declaration in declarations):
        if name in columns and (columns[name] is None) == bool(equals):
            raise InputError(f"--report-by names {name!r} both with and without its values. Keep one of them.")
        columns[name] = [*(columns.get(name) or ()), *values.split(",")] if equals else None
    return columns or None
