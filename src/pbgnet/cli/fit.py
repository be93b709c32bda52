"""`pbgnet fit` and `pbgnet demo`."""

import secrets
import tempfile
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, cast

import typer

import pbgnet
from pbgnet import notices
from pbgnet.cli import common, outputs
from pbgnet.errors import InputError

if TYPE_CHECKING:
    from pbgnet.files.options import ReadOptions
    from pbgnet.tables.schema import Schema

Seed = Annotated[int | None, typer.Option(min=0, help="Makes the run repeatable. Choose it before any result.")]

_NAMED_PRIORS = ("learned", "random", "dziugaite-roy", "langford-caruana")
_CLASSES = {
    "the ensemble": "CertifiedClassifier",
    "sign": "PBGNetClassifier",
    "gaussian": "GaussianNetClassifier",
    "--regression": "CertifiedRegressor",
    "--pick-to-learn": "PickToLearnClassifier",
}
_FLAGS = {"hidden_layer_sizes": "--hidden", "conv_channels": "--conv", "n_jobs": "--jobs", "metrics": "--metric"}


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
            help="For a network: learned, random, dziugaite-roy, langford-caruana, or a model file to transfer from."
        ),
    ] = None,
    family: Annotated[str | None, typer.Option(help="Train a network: sign (PBGNet) or gaussian.")] = None,
    hidden: Annotated[
        str | None, typer.Option(help="A network's hidden widths, such as 100,50; none; or auto.")
    ] = None,
    activation: Annotated[str | None, typer.Option(help="A Gaussian network's: relu, tanh, sigmoid or sign.")] = None,
    conv: Annotated[str | None, typer.Option(help="Channels of Gaussian convolutions, such as 16,32.")] = None,
    backbone: Annotated[
        str | None, typer.Option(help="For images cnn or hog, or a pretrained image or sentence model's name.")
    ] = None,
    deploy: Annotated[
        str | None, typer.Option(help="What a network's predict runs: network, posterior, prior or auto.")
    ] = None,
    delta: common.Delta = 0.05,
    max_miss_rate: common.MaxMissRate = None,
    min_precision: common.MinPrecision = None,
    max_answered_error: common.MaxAnsweredError = None,
    metrics: common.Metrics = None,
    prevalence: common.Prevalence = None,
    require: common.Require = None,
    coverage: common.Coverage = None,
    for_each: common.ForEach = None,
    regression: common.Regression = False,
    tolerance: common.Tolerance = None,
    report_by: common.ReportBy = None,
    groups: common.Groups = None,
    time: common.Time = None,
    independent: common.Independent = False,
    prior_fraction: Annotated[
        float | None, typer.Option(help="The share of the rows that train it, or its prior.")
    ] = None,
    epochs: Annotated[float | None, typer.Option(help="Epochs for a network's posterior.")] = None,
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
    jobs: Annotated[int | None, typer.Option(help="Threads for the ensemble, or networks to train at once.")] = None,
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
    """Train on a file, print the certificate, and save the model.

    It trains the ensemble, unless a flag about networks or priors is given.
    """
    asked, gates = common.request(locals()), common.gates(locals() | {"grade": None})

    import pandas as pd

    from pbgnet.files.reading import ReadOptions, read_data

    if self_certified and (prior not in (None, "random") or deploy not in (None, "auto", "network")):
        raise InputError("--self-certified means --prior random --deploy network. Leave out --prior and --deploy.")
    prior, deploy = ("random", "network") if self_certified else (prior, deploy)
    source = None if prior in (None, *_NAMED_PRIORS) else Path(str(prior))
    outputs.check_destination(out, outputs.TRAINED_MODEL, force, data, *filter(None, [source]))
    of_networks = {
        "hidden_layer_sizes": hidden if hidden in (None, "auto") else _widths("--hidden", str(hidden)),
        "prior": prior,
        "deploy": deploy,
        "epochs": epochs,
        "activation": activation,
        "conv_channels": _widths("--conv", conv) if conv else None,
    }
    settings: dict[str, Any] = {
        **of_networks,
        **asked,
        "backbone": backbone,
        "prior_fraction": prior_fraction,
        "quick": quick or None,
        "column_types": _column_types(column_type or [], drop or []),
        "random_state": secrets.randbits(48) if seed is None else seed,
        "n_jobs": jobs,
        "device": device,
    }
    if activation or conv or prior in _NAMED_PRIORS[2:]:
        if family not in (None, "gaussian"):
            raise InputError(f"--family is {family!r}, but must be gaussian here.")
        family = "gaussian"
    if family not in (None, "gaussian", "sign"):
        raise InputError(f"--family is {family!r}, but must be gaussian or sign here.")
    if source is not None and not source.exists():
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
    kind = family
    for flag, given in (("--regression", regression), ("--pick-to-learn", pick_to_learn)):
        if given and (kind or self_certified):
            raise InputError(f"{flag} is a kind of model of its own. Leave out the flags that choose another.")
        kind = flag if given else kind
    if pick_to_learn and data.is_dir():  # it sets no images aside, so none may decide their shape
        settings["backbone"] = backbone or "hog"
    # Only a network takes a backbone for images, and those come in a folder or an array.
    of_images = backbone is not None and (backbone in ("cnn", "hog") or data.is_dir() or data.suffix.lower() == ".npz")
    if kind is None and source is None:
        kind = "sign" if of_images or any(each is not None for each in of_networks.values()) else "the ensemble"
    estimator = cache(lambda: _estimator(kind, settings, source))  # not before it is needed, as it loads torch
    if source is not None:
        options = _shaped_as(estimator().prior.model_.schema.row_shape, options)
    with notices.keeping() as warnings:
        rows = read_data(
            data, target=target, options=options, prior_rows=lambda n: estimator()._prior_rows(n, timed=bool(time))
        )
    if rows.y is None:
        raise InputError(f"{data} gives no labels. Name a table's label column with --target, or put y in the file.")

    if regression and gates and tolerance is None:
        raise InputError("--require needs to know how far off a number may be. Give --tolerance.")
    if not prevalence:
        common.require_prevalence(gates, rows.y)

    common.note(f"Fitting on {len(rows.y):,} rows.")
    model = estimator().fit(rows.X, pd.Categorical(rows.y) if exact_labels and not regression else rows.y, groups, time)
    model.model_ = model.model_.read_as(rows.dialect, warnings)
    saved, failure = _save(model, out)
    c, record, fields = model.certificate_, model.model_.fit, None
    if as_json:
        fields = _as_json(model) | {"model": saved and str(saved)} | _layout(model.model_.schema)
    else:
        print(f"{_describe(model.model_.schema, details)}\n")
    met = common.conclude(c, fields, details, [gate.outcome(c, record.units) for gate in gates])
    if failure is not None:
        kept = f"It is kept in {saved}; move it from there." if saved else "No other folder could take it."
        raise InputError(f"The model could not be saved to {out}: {str(failure).rstrip('.')}. {kept}")
    common.note(f"Saved the model to {out}.")
    if not met:
        raise typer.Exit(1)


def _estimator(kind: str | None, settings: dict[str, Any], source: Path | None) -> Any:
    """`kind` is a key of `_CLASSES`, or None for the kind of the `source` that a prior is transferred from."""
    from pbgnet.estimators.persistence import load_estimator

    settings = {name: value for name, value in settings.items() if value is not None}
    if source is not None:
        settings["prior"] = load_estimator(source, device=settings["device"])
        posterior = settings["prior"].model_.posterior  # without one, the fit says why it cannot be transferred
        kind = kind or (posterior.architecture.family if posterior else "sign")
    estimator = getattr(pbgnet, _CLASSES.get(str(kind), "PBGNetClassifier"))(verbose=True)
    if idle := [name for name in settings if name not in estimator.get_params()]:
        flag = _FLAGS.get(idle[0], f"--{idle[0].replace('_', '-')}")
        model = kind if kind in ("--regression", "--pick-to-learn") else "a classifier"
        raise InputError(f"{flag} cannot go with {model}. Leave one of them out.")
    return estimator.set_params(**settings)


def _shaped_as(row_shape: tuple[int, ...], options: "ReadOptions") -> "ReadOptions":
    """A transfer's rows must have its source's shape."""
    if len(row_shape) == 1:
        return replace(options, features=options.features or row_shape[0])
    return replace(options, image_shape=options.image_shape or (1, *row_shape)[-3:])


def _save(model: Any, out: Path) -> tuple[Path | None, Exception | None]:
    """Where the model is, and what went wrong if that is not `out`. A long fit must not be lost."""
    from pbgnet.estimators.persistence import save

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
        "network": None if model.model_.deploys_ensemble else str(model.model_.architecture),
        "seed": model.seed_,
    }


def demo(seed: Seed = 0, details: common.Details = False, as_json: common.AsJson = False) -> None:
    """Certify a classifier of handwritten digits in two ways, on real data that needs no download."""
    common.note("Fitting two models. The first run also compiles some code, once.")
    from pbgnet.claims.wording import percent
    from pbgnet.data.datasets import load_task
    from pbgnet.estimators.certified import CertifiedClassifier
    from pbgnet.estimators.networks import PBGNetClassifier

    X, y, X_test, y_test = load_task("digitsLH", seed=seed or 0)
    models = [
        CertifiedClassifier(random_state=seed, verbose=True).fit(X, y),
        PBGNetClassifier(prior="random", deploy="network", random_state=seed, verbose=True).fit(X, y),
    ]
    tightest, own = (_as_json(each) | {"test_error": 1 - each.score(X_test, y_test)} for each in models)
    own["test_gibbs_risk"] = cast(Any, models[1]).gibbs_risk(X_test, y_test)
    if as_json:
        common.print_json(tightest | {"self_certified": own})
        return
    table = [
        ("", "tightest", "self-certified"),
        ("Model", "an ensemble", "PBGNet"),
        ("Rows that train it", len(y) - tightest["n"], f"all {len(y):,}"),
        ("Rows that certify it", f"the other {tightest['n']}", f"{own['n']:,} of them"),
        ("Kind of bound", "hold-out", "PAC-Bayes"),
        ("Wrong on at most", *(percent(each["prediction_bound"]) for each in (tightest, own))),
        (f"Wrong on {len(y_test)} unseen rows", *(f"{each['test_error']:.2%}" for each in (tightest, own))),
    ]
    print(f"Two guarantees for telling the digits 0 to 4 from 5 to 9, from {len(y):,} images, with 95% confidence:\n")
    print("\n".join(f"{name:26}{first:>14}{second:>17}" for name, first, second in table))
    print(f"\nThe first is {tightest['description']}.\nThe second is {own['description']}.")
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
