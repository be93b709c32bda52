"""`pbgnet fit` and `pbgnet demo`."""

import secrets
import tempfile
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, cast

import typer

from pbgnet import notices
from pbgnet.cli import common, outputs
from pbgnet.errors import InputError

if TYPE_CHECKING:
    from pbgnet.tables.files.options import ReadOptions
    from pbgnet.tables.schema import Schema

Seed = Annotated[int | None, typer.Option(min=0, help="Makes the run repeatable. Choose it before any result.")]

_NAMED_PRIORS = ("learned", "random", "dziugaite-roy", "langford-caruana")
_MODELS = {"--regression": "CertifiedRegressor", "--pick-to-learn": "PickToLearnClassifier"}
_FLAGS = {"hidden_layer_sizes": "--hidden", "n_jobs": "--jobs"}


def fit(
    data: common.DataPath,
    out: Annotated[Path, typer.Option(help="The model file to write.")],
    target: common.Target = None,
    self_certified: Annotated[
        bool,
        typer.Option("--self-certified", help="Train and certify on the same rows: --prior random --deploy network."),
    ] = False,
    pick_to_learn: Annotated[
        bool,
        typer.Option("--pick-to-learn", help="Learn from the rows that it gets wrong. The model holds those rows."),
    ] = False,
    prior: Annotated[
        str | None,
        typer.Option(
            help="learned (the default), random, dziugaite-roy, langford-caruana, or a model file to transfer from."
        ),
    ] = None,
    family: Annotated[str | None, typer.Option(help="sign (PBGNet, the default) or gaussian.")] = None,
    hidden: Annotated[str, typer.Option(help="Hidden widths such as 100,50; none; or auto to search.")] = "auto",
    activation: Annotated[str | None, typer.Option(help="A Gaussian network's: relu, tanh, sigmoid or sign.")] = None,
    conv: Annotated[str | None, typer.Option(help="Channels of Gaussian convolutions, such as 16,32.")] = None,
    backbone: Annotated[
        str | None, typer.Option(help="trees; for images cnn or hog; or a pretrained image or sentence model's name.")
    ] = None,
    deploy: Annotated[
        str, typer.Option(help="What predict runs: network, posterior or prior. auto is posterior for a random prior.")
    ] = "auto",
    delta: common.Delta = 0.05,
    max_miss_rate: common.MaxMissRate = None,
    min_precision: common.MinPrecision = None,
    max_error: common.MaxError = None,
    coverage: common.Coverage = None,
    for_each: common.ForEach = None,
    regression: common.Regression = False,
    tolerance: common.Tolerance = None,
    report_by: common.ReportBy = None,
    groups: common.Groups = None,
    time: common.Time = None,
    independent: common.Independent = False,
    prior_fraction: Annotated[float | None, typer.Option(help="The share of the rows kept for the prior.")] = None,
    epochs: Annotated[float | None, typer.Option(help="Epochs for the posterior.")] = None,
    column_type: Annotated[
        list[str] | None,
        typer.Option(
            "--type", metavar="NAME=KIND", help="number, category, text, date, date-dmy or date-mdy. Repeatable."
        ),
    ] = None,
    drop: Annotated[list[str] | None, typer.Option(metavar="NAME", help="A column to leave out. Repeatable.")] = None,
    quick: Annotated[
        bool, typer.Option("--quick", help="Use fewer trees, units and steps. The bound is as true, and looser.")
    ] = False,
    seed: Seed = None,
    jobs: Annotated[int | None, typer.Option(help="How many candidates to train at once.")] = None,
    device: common.Device = "cpu",
    header: common.Header = None,
    separator: common.Separator = None,
    decimal: common.Decimal = None,
    encoding: common.Encoding = None,
    sheet: common.Sheet = None,
    first_index: common.FirstIndex = None,
    quote: common.Quote = None,
    exact_labels: common.ExactLabels = None,
    features: Annotated[int | None, typer.Option(help="The number of features of a LIBSVM file.")] = None,
    image_shape: Annotated[
        str | None, typer.Option(metavar="C,H,W", help="The shape that image files are brought to.")
    ] = None,
    force: common.Force = False,
    details: common.Details = False,
    as_json: common.AsJson = False,
) -> None:
    """Train on a file, print the certificate, and save the model."""
    asked = common.request(locals())

    import pandas as pd

    from pbgnet.tables.files.reading import ReadOptions, read_data

    if self_certified and (prior not in (None, "random") or deploy not in ("auto", "network")):
        raise InputError("--self-certified means --prior random --deploy network. Leave out --prior and --deploy.")
    prior, deploy = ("random", "network") if self_certified else (prior or "learned", deploy)
    outputs.check_destination(out, outputs.TRAINED_MODEL, force, data, Path(prior))
    settings: dict[str, Any] = {
        "hidden_layer_sizes": "auto" if hidden == "auto" else _widths("--hidden", hidden),
        "prior": prior,
        "backbone": backbone,
        "deploy": deploy,
        **asked,
        "prior_fraction": prior_fraction,
        "epochs": epochs,
        "quick": quick or None,
        "column_types": _column_types(column_type or [], drop or []),
        "random_state": secrets.randbits(48) if seed is None else seed,
        "n_jobs": jobs,
        "device": device,
    }
    gaussian = {"activation": activation} if activation else {}
    gaussian_only = gaussian | ({"conv_channels": _widths("--conv", conv)} if conv else {})
    implied = bool(gaussian_only) or prior in _NAMED_PRIORS[2:]
    if family not in (None, "gaussian", "sign") or (family == "sign" and implied):
        raise InputError(f"--family is {family!r}, but must be gaussian{'' if implied else ' or sign'} here.")
    if prior not in _NAMED_PRIORS and not Path(prior).exists():
        raise InputError(f"--prior is {prior!r}, but must be {', '.join(_NAMED_PRIORS)} or a model file.")
    options = ReadOptions(
        header,
        separator,
        decimal,
        encoding,
        sheet,
        first_index,
        quote,
        exact_labels,
        features,
        _image_shape(image_shape),
        regression,
    )
    kind = "gaussian" if implied else family
    for flag in (flag for flag, given in zip(_MODELS, (regression, pick_to_learn), strict=True) if given):
        if kind or self_certified:
            raise InputError(f"{flag} is a kind of model of its own. Leave out the flags that choose another.")
        kind = flag
    if pick_to_learn and data.is_dir():  # it sets no images aside, so none may decide their shape
        settings["backbone"] = backbone or "hog"
    estimator = cache(lambda: _estimator(kind, settings | gaussian_only))  # not before it is needed, as it loads torch
    if prior not in _NAMED_PRIORS:
        options = _shaped_as(estimator().prior.model_.schema.row_shape, options)
    with notices.keeping() as warnings:
        rows = read_data(
            data, target=target, options=options, prior_rows=lambda n: estimator()._prior_rows(n, timed=bool(time))
        )
    if rows.y is None:
        raise InputError(f"{data} gives no labels. Name a table's label column with --target, or put y in the file.")

    common.note(f"Fitting on {len(rows.y):,} rows.")
    model = estimator().fit(rows.X, pd.Categorical(rows.y) if exact_labels and not regression else rows.y, groups, time)
    model.model_ = model.model_.read_as(rows.dialect, warnings)
    saved, failure = _save(model, out)
    if as_json:
        common.print_json(_as_json(model) | {"model": saved and str(saved)} | _layout(model.model_.schema))
    else:
        print(f"{_describe(model.model_.schema, details)}\n")
        common.show(model.certificate_, details)
    if failure is not None:
        kept = f"It is kept in {saved}; move it from there." if saved else "No other folder could take it."
        raise InputError(f"The model could not be saved to {out}: {str(failure).rstrip('.')}. {kept}")
    common.note(f"Saved the model to {out}.")


def _estimator(family: str | None, settings: dict[str, Any]) -> Any:
    """`family` may also be the flag that names another kind of model."""
    from pbgnet import estimators
    from pbgnet.estimators.persistence import load_estimator

    if settings["prior"] not in _NAMED_PRIORS:
        settings = settings | {"prior": load_estimator(settings["prior"], device=settings["device"])}
        family = family or settings["prior"].model_.require_posterior().architecture.family
    kinds = _MODELS | {"gaussian": "GaussianNetClassifier"}
    estimator = getattr(estimators, kinds.get(family or "", "PBGNetClassifier"))(verbose=True)
    known, defaults = estimator.get_params(), estimators.PBGNetClassifier().get_params()
    for name in (name for name, value in settings.items() if name not in known and value != defaults.get(name)):
        flag = _FLAGS.get(name, f"--{name.replace('_', '-')}")
        raise InputError(
            f"{flag} cannot go with {family if family in _MODELS else 'a classifier'}. Leave one of them out."
        )
    return estimator.set_params(**{name: value for name, value in settings.items() if name in known})


def _shaped_as(row_shape: tuple[int, ...], options: "ReadOptions") -> "ReadOptions":
    """A transfer's rows must have its source's shape."""
    if len(row_shape) == 1:
        return replace(options, features=options.features or row_shape[0])
    return replace(options, image_shape=options.image_shape or (1, *row_shape)[-3:])


def _save(model: Any, out: Path) -> tuple[Path | None, Exception | None]:
    """Where the model is, and what went wrong if that is not `out`. A long fit must not be lost."""
    from pbgnet.estimators import save

    try:
        save(model, out)
    except (OSError, InputError) as error:
        for folder in (tempfile.gettempdir, Path.cwd, Path.home):
            with suppress(OSError, InputError, RuntimeError):
                spare = Path(folder(), f"pbgnet-{secrets.token_hex(6)}.pbg")
                save(model, spare)
                return spare, error
        return None, error
    return out, None


def _layout(schema: "Schema") -> dict[str, Any]:
    return {
        "classes": [str(label) for label in schema.written_labels],
        "columns": schema.columns and {column.name: column.kind for column in schema.columns},
    }


def _describe(schema: "Schema", details: bool) -> str:
    """How the file was read. Only the details name the columns."""
    from pbgnet.tables.names import listing

    lines = [] if schema.number else [f"Classes ({len(schema.classes):,}): {listing(schema.written_labels)}"]
    by_kind: dict[str, list[str]] = {}
    for column in schema.columns or ():
        by_kind.setdefault(column.kind, []).append(column.name)
    if not by_kind:
        lines.append(f"Rows of numbers: {' × '.join(map(str, schema.row_shape))}")
    elif details:
        lines += [f"Columns of kind {kind} ({len(names):,}): {listing(names)}" for kind, names in by_kind.items()]
    else:
        lines.append("Columns: " + ", ".join(f"{len(names):,} {kind}" for kind, names in by_kind.items()))
    return "\n".join(lines)


def _as_json(model: Any) -> dict[str, Any]:
    return common.certificate_json(model.certificate_) | {
        "network": str(model.model_.architecture),
        "seed": model.seed_,
    }


def demo(seed: Seed = 0, details: common.Details = False, as_json: common.AsJson = False) -> None:
    """Certify a classifier of breast tumours in two ways, on real data that needs no download."""
    common.note("Fitting two models. The first run also compiles some code, once.")
    from pbgnet.claims.wording import percent
    from pbgnet.data.datasets import load_task
    from pbgnet.estimators import PBGNetClassifier

    X, y, X_test, y_test = load_task("breast_cancer", seed=seed or 0)
    kinds: list[dict[str, Any]] = [{}, {"prior": "random", "deploy": "network"}]
    models = [PBGNetClassifier(random_state=seed, verbose=True, **kind).fit(X, y) for kind in kinds]
    tightest, own = (
        _as_json(each)
        | {"test_gibbs_risk": each.gibbs_risk(X_test, y_test), "test_error": 1 - each.score(X_test, y_test)}
        for each in models
    )
    if as_json:
        common.print_json(tightest | {"self_certified": own})
        return
    table = [
        ("", "tightest", "self-certified"),
        ("Model", "an ensemble", "PBGNet"),
        ("Rows that train it", len(y) - tightest["n"], f"all {len(y)}"),
        ("Rows that certify it", f"the other {tightest['n']}", f"{own['n']} of them"),
        ("Kind of bound", "hold-out", "PAC-Bayes"),
        ("Wrong on at most", *(percent(each["prediction_bound"]) for each in (tightest, own))),
        (f"Wrong on {len(y_test)} unseen rows", *(f"{each['test_error']:.2%}" for each in (tightest, own))),
    ]
    print(f"Two guarantees on the error of a classifier of breast tumours, from {len(y)} rows, with 95% confidence:\n")
    print("\n".join(f"{name:26}{first:>14}{second:>17}" for name, first, second in table))
    print("\nBoth assume independent rows, and new rows like these. On your own file, run `pbgnet fit` for the first,")
    print("and add --self-certified for the second.")
    for title, model in zip(table[0][1:], models if details else (), strict=False):
        print(f"\nThe {title} model:\n{cast(Any, model.certificate_).details()}")


def _widths(flag: str, text: str) -> tuple[int, ...]:
    try:
        return tuple(int(width) for width in text.split(",") if width.strip().lower() not in ("", "none"))
    except ValueError:
        raise InputError(f"{flag} {text!r} is no list of widths. Write it as 100 or 100,50 or none.") from None


def _column_types(declared: list[str], dropped: list[str]) -> dict[str, str] | None:
    types: dict[str, str] = {}
    for declaration in [*declared, *(f"{name}=ignored" for name in dropped)]:
        name, equals, kind = declaration.rpartition("=")
        if not equals:
            raise InputError(f"--type {declaration!r} lacks a kind. Write it as NAME=KIND, such as zip=category.")
        if types.setdefault(name, kind) != kind:
            raise InputError(f"--type and --drop make {name!r} both {types[name]} and {kind}. Keep one of them.")
    return types or None


def _image_shape(text: str | None) -> tuple[int, ...] | None:
    if text is None:
        return None
    sizes = text.lower().replace("x", ",").split(",")
    if len(sizes) != 3 or not all(size.strip().isdecimal() for size in sizes):
        raise InputError(f"--image-shape {text!r} is not channels, height and width. Write it as 3,64,64 or 1,28,28.")
    return tuple(map(int, sizes))
