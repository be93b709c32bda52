"""`pbgnet report`."""

from pathlib import Path
from typing import Annotated

import typer

from pbgnet.cli import common, outputs


def report(
    model: common.ModelPath,
    out: Annotated[Path, typer.Option(help="The HTML page to write.")],
    force: common.Force = False,
) -> None:
    """Write the certificate as one self-contained page, for a reviewer."""
    outputs.check_destination(out, outputs.REPORT, force, model)

    from pbgnet.report import write_report

    write_report(model, out)
    common.note(f"Wrote the report to {out}.")
