"""The HTML page. The templates hold its words, and this module its numbers and figures."""

import base64
import hashlib
import io
import os
import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined, Template
from matplotlib.axes import Axes

from pbgnet import __version__
from pbgnet.atomic import atomic_write
from pbgnet.claims.certificate import Certificate
from pbgnet.claims.checkup import Checkup
from pbgnet.claims.curves import Curves
from pbgnet.claims.monitoring import Monitoring
from pbgnet.claims.plan import TABLES
from pbgnet.claims.sentences import (
    class_mix,
    column_name,
    measured,
    metric_promise,
    new_rows,
    promise,
    stated,
    stated_above,
    subject,
    table_rows,
    trade_off_warning,
    whole_promise,
)
from pbgnet.claims.wording import confidence, nats, percent, share
from pbgnet.errors import InputError
from pbgnet.model.model import Model
from pbgnet.model.record import Fit, SearchRow
from pbgnet.report import parts, plots
from pbgnet.report.source import certificate_in, is_path, model_of, module_certificate
from pbgnet.storage.module_file import ModuleRun
from pbgnet.tables.columns import Column
from pbgnet.tables.names import is_id_name

_SVG_ID = re.compile(rb'(?:(?<=id=")|(?<=#))[mp][0-9a-f]{10}\b')
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f\ud800-\udfff]")
_MOST_PLOTTED = 4
_POSTERIOR_SETTINGS = {
    "learning_rate": "rate",
    "batch_size": "batch",
    "learn_variance": "learned variance",
    "weight_decay": "weight decay",
}


def write_report(model_or_path: Any, out: str | os.PathLike[str]) -> None:
    """Write a fitted model's or a model file's certificate, or the result of `check` or `monitor`, as one page.

    It also takes the certificate of a model from outside or from `pbgnet.custom`, or its file. The page needs no other
    file. It repeats what the model states. `pbgnet verify` is what checks it.
    """
    if isinstance(model_or_path, Checkup):
        _write(_render_checkup(model_or_path), out)
        return
    if isinstance(model_or_path, Monitoring):
        _write(_render_monitoring(model_or_path), out)
        return
    name = digest = None
    source = module_certificate(model_or_path) or model_of(model_or_path)
    if is_path(model_or_path):
        if Path(out).exists() and Path(out).samefile(model_or_path):
            raise InputError(f"{out} is the model file itself, which would be lost. Choose another name.")
        name = Path(model_or_path).name
        with open(model_or_path, "rb") as stream:
            digest = hashlib.file_digest(stream, "sha256").hexdigest()
    if isinstance(source, Certificate):
        _write(_render_module(source, name, digest), out)
    else:
        _write(_render(source, name, digest), out)


def _write(page: str, out: str | os.PathLike[str]) -> None:
    # Control characters would vanish in a browser, and half a surrogate pair has no UTF-8.
    with atomic_write(out) as stream:
        stream.write(_UNPRINTABLE.sub("\ufffd", page).encode())


def _template(name: str) -> Template:
    environment = Environment(
        loader=PackageLoader("pbgnet.report", "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        percent=percent,
        confidence=confidence,
        count=lambda number: f"{number:,}",
        nats=nats,
        share=share,
        shown_categories=shown_categories,
        promise=lambda claim: promise(claim, "the model"),
        whole_promise=lambda claim, c: whole_promise(c, claim, "the model"),
        measured=measured,
        stated=stated,
        subject=subject,
        new_rows=new_rows,
        column_name=column_name,
        metric_promise=metric_promise,
    )
    environment.globals.update(class_mix=class_mix, stated_above=stated_above, trade_off_warning=trade_off_warning)
    return environment.get_template(name)


def _render_checkup(result: Checkup) -> str:
    labels = [str(label) for label in result.labels]
    return _template("checkup.html").render(
        title="Check on new rows",
        result=result,
        c=result.certificate,
        labels=labels,
        tables=claim_tables(result.certificate),
        confusion=confusion_table(result.confusion, labels),
        curves=_curves(result.curves, result.probabilities),
        version=__version__,
    )


def _render_monitoring(result: Monitoring) -> str:
    drawn = [each for each in dict.fromkeys([*result.raised, result.watches[0]]) if len(each.rates)][:_MOST_PLOTTED]
    figures = [(each, _image(plots.draw_rate(each)), _image(plots.draw_evidence(each))) for each in drawn]
    return _template("monitoring.html").render(title="Monitor", result=result, figures=figures, version=__version__)


def _curves(curves: Curves | None, probabilities: bool) -> dict[str, str | None] | None:
    if curves is None:
        return None
    calibrated = probabilities and len(curves.calibration) > 0
    return {
        "roc": _image(plots.draw_roc(curves)),
        "calibration": _image(plots.draw_calibration(curves)) if calibrated else None,
    }


def _shared_values(c: Certificate, fit: Fit | ModuleRun, labels: list[str], name: str | None) -> dict[str, Any]:
    """What `certificate.html` shows."""
    return {
        "title": f"Risk certificate: {name}" if name else "Risk certificate",
        "name": name,
        "version": __version__,
        "c": c,
        "fit": fit,
        "labels": labels,
        "units": f"{c.main_claim.noun}s",
        "deployed": c.prediction_claim,
        "tables": claim_tables(c),
        "confusion": confusion_table(fit.confusion, labels),
        "bounds": parts.bound_rows(c),
        "comparison_figure": _image(plots.plot_comparison(c)) if c.main_claim.of_classes else None,
        "intervals_figure": _image(plots.plot_intervals(c)) if c.coverage and c.coverage.profile else None,
        "parts": parts.split_bound(c) if c.gibbs_claim else None,
        "bound_figure": _image(plots.plot_bound(c)) if c.gibbs_claim else None,
        "colours": plots.PART_COLOURS,
    }


def _render_module(c: Certificate, name: str | None, digest: str | None) -> str:
    labels = [str(label) for label in range(len(c.run.class_counts))]
    groups = ", groups=groups" if c.run.groups else ""
    command = f"print(pbgnet.custom.verify({repr(name) if name else 'FILE'}, module, loader{groups}))"
    values = _shared_values(c, c.run, labels, name)
    return _template("module.html").render(**values, search=None, curves=None, digest=digest, command=command)


def _render(model: Model, name: str | None, digest: str | None) -> str:
    c, history, search = (
        certificate_in(model),
        model.fit.history,
        model.predictor.threshold_search if model.predictor else None,
    )
    labels, command = [str(label) for label in model.schema.classes.labels], "pbgnet verify {} DATA"
    if model.fit.needs_groups and model.fit.group_column is None:
        command += " --groups COLUMN"
    if model.fit.clock and model.fit.clock.argument is None:
        command += " --time COLUMN"
    columns = model.schema.columns or [Column(each, "number") for each in model.schema.names or ()]
    return _template("predictions.html" if model.prediction_columns else "page.html").render(
        **_shared_values(c, model.fit, labels, name),
        search=search,
        curves=_curves(model.fit.curves, model.gives_probabilities),
        trade_off_figure=_image(plots.draw_trade_off(search, c)) if search else None,
        model=model,
        digest=digest,
        transformer=model.transformer and model.transformer.title,
        candidates=_candidates(model.fit.search),
        used=[column for column in columns if column.used],
        left_out=[column for column in columns if not column.used],
        command=command.format(_argument(name) if name else "MODEL"),
        training_figure=_image(plots.draw_training(history)) if history else None,
        kl_figure=_image(plots.draw_kl(history)) if any(row.kl is not None for row in history) else None,
    )


def _argument(name: str) -> str:
    return shlex.quote(f"./{name}" if name.startswith("-") else name)


def _candidates(search: tuple[SearchRow, ...]) -> list[dict[str, Any]]:
    """Each candidate, with those of its posterior's settings that set it apart."""
    keys = dict.fromkeys(key for row in search for key in row.settings)
    varied = [key for key in keys if len({repr(row.settings.get(key)) for row in search}) > 1]

    def describe(key: str, value: Any) -> str:
        return f"{_POSTERIOR_SETTINGS.get(key, key)}: {'default' if value is None else value}"

    return [{**vars(row), "differences": [describe(key, row.settings.get(key)) for key in varied]} for row in search]


def _image(ax: Axes) -> str:
    """The figure as a data URL. As an image, it can neither run anything nor clash with the page."""
    stream, figure = io.BytesIO(), ax.figure.figure
    figure.savefig(stream, format="svg", metadata={"Date": None, "Creator": None})
    # Matplotlib's ids are random, and the same model should give the same page.
    ids: dict[bytes, bytes] = {}
    svg = _SVG_ID.sub(lambda found: ids.setdefault(found[0], b"id%d" % len(ids)), stream.getvalue())
    return "data:image/svg+xml;base64," + base64.b64encode(svg).decode()


# A wider table would not fit a page, and is given as a list.
_MOST_COLUMNS = 8
_MOST_LISTED_CONFUSIONS = 20


def claim_tables(c: Certificate) -> dict[str, Any]:
    tables = {section: table_rows(c, section) for section in TABLES}
    return {
        section: {"rows": rows, "first": next(iter(rows.values())), "wide": len(next(iter(rows.values()))) > 4}
        for section, rows in tables.items()
        if rows
    }


def confusion_table(cells: Sequence[tuple[int, int, int]], labels: Sequence[str]) -> dict[str, Any] | None:
    """The whole matrix, or for many classes the commonest mistakes."""
    if not cells:
        return None
    answers = [*labels, "(no class)"] if any(said == len(labels) for _, said, _ in cells) else list(labels)
    if len(labels) > _MOST_COLUMNS:
        mistakes = sorted((cell for cell in cells if cell[0] != cell[1]), key=lambda cell: -cell[2])
        return {"mistakes": [(labels[a], answers[b], rows) for a, b, rows in mistakes[:_MOST_LISTED_CONFUSIONS]]}
    counts = {cell[:2]: cell[2] for cell in cells}
    matrix = [(label, [counts.get((a, b), 0) for b in range(len(answers))]) for a, label in enumerate(labels)]
    return {"matrix": matrix, "answers": answers}


_MOST_SHOWN = 6  # enough to tell what a column is about
# A real category seldom has more values than this. Names, addresses and accounts do.
_MOST_VALUES = 20
# Nor this many that hold digits, as numbered patients or orders do.
_MOST_CODES = 5


def looks_like_an_id(column: Column) -> bool:
    codes = sum(any(character.isdigit() for character in category) for category in column.categories)
    return is_id_name(column.name) or len(column.categories) > _MOST_VALUES or codes > _MOST_CODES


def shown_categories(column: Column) -> tuple[str, ...]:
    return () if looks_like_an_id(column) else column.categories[:_MOST_SHOWN]
