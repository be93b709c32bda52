"""The `pbgnet` command. Each subcommand imports its heavy dependencies only when it runs."""

import contextvars
import gc
import os
import sys
import traceback
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Annotated, Any, NoReturn

import typer
from typer.core import TyperCommand

from pbgnet import __version__
from pbgnet.cli import certify, check, export, fit, predict, report, reproduce, verify
from pbgnet.cli.streams import forgiving_streams
from pbgnet.errors import InputError

# 1 is kept for a failed check, and 3 for a model that training does not reproduce.
_BAD_INPUT = 2
_UNEXPECTED = 4


class _Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """By default the last of a repeated flag wins, and the others are lost without a word."""
        given = Counter(self.make_parser(ctx).parse_args(list(args))[2])
        for option, count in given.items():
            if count > 1 and not option.multiple and (option.secondary_opts or not getattr(option, "is_flag", False)):
                cause = f"{option.opts[0]} is given {count} times, but takes one value."
                if option.name in ("max_miss_rate", "min_precision"):
                    cause += " A model has one threshold, and so one requirement."
                raise InputError(f"{cause} Keep one of them.")
        return super().parse_args(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        """Typer would turn some errors, such as EOFError, into the exit code 1."""
        with _errors_as_exit_codes():
            return super().invoke(ctx)


app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in (
    fit.demo,
    fit.fit,
    predict.predict,
    certify.certify,
    certify.plan,
    verify.verify,
    check.check,
    check.monitor,
    report.report,
    export.export,
    reproduce.reproduce,
    reproduce.validate,
):
    app.command(cls=_Command)(command)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"pbgnet {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Train a neural network, and get a certificate of its error on new data."""


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print(f"Warning: {message}", file=sys.stderr)


def main(arguments: list[str] | None = None) -> None:
    """Run the command. Bad input exits with 2 and one message, and any other error with 4."""
    with forgiving_streams():
        contextvars.copy_context().run(_run, arguments)  # so that --force ends with the command


def program() -> None:
    """`main`, as a process of its own. Collecting garbage during its imports and at its exit would only slow it."""
    gc.set_threshold(100_000)
    try:
        main()
    finally:
        gc.freeze()


def _run(arguments: list[str] | None) -> None:
    with _errors_as_exit_codes(), warnings.catch_warnings():
        warnings.showwarning = _show_warning
        try:
            app(arguments, prog_name="pbgnet")
        finally:
            if sys.stdout:
                sys.stdout.flush()  # here, a full disk still gets its message


@contextmanager
def _errors_as_exit_codes() -> Iterator[None]:
    try:
        yield
    except typer.Exit:
        raise
    except InputError as error:
        _fail(str(error))
    except OSError as error:
        where = f" ({error.filename})" if error.filename else ""
        _fail(f"{error.strerror or error}{where}. Check the path, its permissions and the free disk space.")
    except MemoryError:
        _fail("Out of memory. Use fewer rows, fewer columns or a narrower network.")
    except Exception as error:
        if os.environ.get("PBGNET_TRACEBACK") == "1":
            _fail(traceback.format_exc(), _UNEXPECTED)
        _fail(
            f"pbgnet stopped unexpectedly ({type(error).__name__}: {error}). This is a fault in pbgnet, and no "
            "verdict on a certificate. To report it, run the command again with PBGNET_TRACEBACK=1.",
            _UNEXPECTED,
        )


def _fail(message: str, code: int = _BAD_INPUT) -> NoReturn:
    with suppress(OSError):  # standard error may lie on the full disk too
        print(f"Error: {message}", file=sys.stderr)
    raise SystemExit(code)
