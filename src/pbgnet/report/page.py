"""The HTML page. `page.html` holds its words, and this module its numbers and figures."""

import base64
import hashlib
import io
import os
import re
import shlex
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined, Template
from matplotlib.axes import Axes

from pbgnet import __version__
from pbgnet.atomic import atomic_write
from pbgnet.bounds import confidence, percent
from pbgnet.claims.checkup import Checkup
from pbgnet.claims.sentences import column_name, measured, promise
from pbgnet.claims.wording import nats, share
from pbgnet.errors import InputError
from pbgnet.report import parts, plots
from pbgnet.report.privacy import shown_categories
from pbgnet.report.source import certificate_in, header_of, is_path
from pbgnet.report.tables import claim_tables, confusion_table
from pbgnet.sample.columns import Column
from pbgnet.storage.header import Candidate, Header

_SVG_ID = re.compile(rb'(?:(?<=id=")|(?<=#))[mp][0-9a-f]{10}\b')
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f\ud800-\udfff]")
_POSTERIOR_SETTINGS = {
    "learning_rate": "rate",
    "batch_size": "batch",
    "learn_variance": "learned variance",
    "weight_decay": "weight decay",
}


def write_report(model_or_path: Any, out: str | os.PathLike[str]) -> None:
    """Write a fitted model's or a model file's certificate, or the result of `pbgnet.check`, as one HTML page.

    It needs no other file. A model's page repeats what the model states. `pbgnet verify` is what checks it.
    """
    if isinstance(model_or_path, Checkup):
        _write(_render_checkup(model_or_path), out)
        return
    name = digest = transformer = None
    header = header_of(model_or_path)
    if is_path(model_or_path):
        if Path(out).exists() and Path(out).samefile(model_or_path):
            raise InputError(f"{out} is the model file itself, which would be lost. Choose another name.")
        name = Path(model_or_path).name
        with open(model_or_path, "rb") as stream:
            digest = hashlib.file_digest(stream, "sha256").hexdigest()
    else:
        transformer = model_or_path.model_.features.steps[0].title
    _write(_render(header, name, digest, transformer), out)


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
        promise=lambda claim: promise(claim).replace("`predict`", "the model"),
        measured=measured,
        column_name=column_name,
    )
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
        version=__version__,
    )


def _render(header: Header, name: str | None, digest: str | None, transformer: str | None) -> str:
    c, history, walk = certificate_in(header), header.fit.history, header.deployed.walk if header.deployed else None
    labels, command = [str(label) for label in header.schema.classes.labels], "pbgnet verify {} DATA"
    if header.fit.groups and header.fit.group_column is None:
        command += " --groups COLUMN"
    columns = header.schema.columns or [Column(each, "number") for each in header.schema.names or ()]
    return _template("page.html").render(
        title=f"Risk certificate: {name}" if name else "Risk certificate",
        units="groups" if header.fit.groups else "rows",
        walk=walk,
        trade_off_figure=_image(plots.draw_trade_off(walk, c)) if walk else None,
        tables=claim_tables(c),
        confusion=confusion_table(header.fit.confusion, labels),
        c=c,
        header=header,
        name=name,
        digest=digest,
        deployed=c.claim(),
        transformer=transformer,
        version=__version__,
        bounds=parts.bound_rows(c),
        parts=parts.split_bound(c),
        colours=plots.PART_COLOURS,
        candidates=_candidates(header.fit.search),
        used=[column for column in columns if column.used],
        left_out=[column for column in columns if not column.used],
        labels=labels,
        command=command.format(_argument(name) if name else "MODEL"),
        bound_figure=_image(plots.plot_bound(c)),
        comparison_figure=_image(plots.plot_comparison(c)),
        training_figure=_image(plots.draw_training(history)) if history else None,
        kl_figure=_image(plots.draw_kl(history)) if any(row.kl is not None for row in history) else None,
    )


def _argument(name: str) -> str:
    return shlex.quote(f"./{name}" if name.startswith("-") else name)


def _candidates(search: tuple[Candidate, ...]) -> list[dict[str, Any]]:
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
