"""What goes to standard error: errors on one line, warnings, and the rate."""

from __future__ import annotations

import io
import re
import sys
import time
import warnings
from collections.abc import Callable
from typing import Any, TypeVar

import click
from numba.core.event import install_timer

from gapkernel.advice import Advice, as_keyword, spelled
from gapkernel.core.errors import AboutItem
from gapkernel.printable import printable

T = TypeVar("T")

EXPECTED = (ValueError, TypeError, OSError, MemoryError, OverflowError, ImportError, RuntimeError, Warning)


class Command(click.Command):
    """A command whose errors and warnings are a line each, and name flags where the library names arguments."""

    def invoke(self, context: click.Context) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")  # for a console that lacks some of the user's letters
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: note(f"Warning: {self._with_flags(_reason(message, context))}")
            try:
                return super().invoke(context)
            except (BrokenPipeError, click.Abort, click.exceptions.Exit):
                raise
            except EXPECTED as error:
                raise click.ClickException(printable(self._with_flags(_reason(error, context)))) from None

    def _with_flags(self, message: str) -> str:
        """The message with `--skip 2` for `skip=2`.

        Only the way out, after the last semicolon, is rewritten, since what comes before may quote a user's text.
        """
        options = {option.name: option for option in self.params if isinstance(option, click.Option)}

        def flag(found: re.Match[str]) -> str:
            if found[1] not in options:
                return found[0]
            option, value = options[found[1]], re.sub(r"^'([\w.-]+)'$", r"\1", found[2])
            name = option.secondary_opts[-1] if value == "False" and option.secondary_opts else option.opts[-1]
            return name if option.is_flag or not value else f"{name} {value}"

        cause, semicolon, way_out = message.rpartition("; ")
        return cause + semicolon + re.sub(r"\b(\w+)=('[^']*'|\w*)", flag, way_out) if semicolon else message


def name_items(side: str, name: Callable[[int], str]) -> None:
    """From now on, a message about the item at an index of `side`, which is "X" or "Y", calls it `name(index)`."""
    click.get_current_context().meta[f"gapkernel.{side}"] = name


def note(text: str) -> None:
    click.echo(printable(text), err=True)


def check_featureless(count: int, total: int, source: str, lack: str) -> None:
    """Stop if most of a file's items have `lack`, which leaves a model only its bias. Otherwise count them."""
    if 2 * count > total:
        raise ValueError(
            f"{count:,} of the {total:,} items of {source} have {lack}, so their scores would say nothing of them; "
            f"see if they are shorter than the kernel's length, or need another --case or --column"
        )
    if count:
        note(f"Warning: {count:,} of the {total:,} items of {source} have {lack}, so their scores say nothing of them")


def timed(job: Callable[[], T], pairs: int | None) -> tuple[T, str]:
    """The job's result, and its time in words. Compiling, or loading what was compiled before, is counted apart."""
    compiling: list[float] = []
    start = time.perf_counter()
    with install_timer("numba:compiler_lock", compiling.append):
        result = job()
    seconds = max(time.perf_counter() - start - sum(compiling), 1e-6)
    words = f"in {seconds:.{0 if seconds >= 100 else 1 if seconds >= 1 else 3}f} s"
    if pairs:
        words += f", {float(f'{pairs / seconds:.3g}'):,.0f} pairs a second"
    return result, words + (f" (and {sum(compiling):.2f} s to compile or load code)" if compiling else "")


def _reason(error: Exception | str, context: click.Context) -> str:
    if isinstance(error, AboutItem) and (name := context.meta.get(f"gapkernel.{error.side.partition('[')[0]}")):
        return f"{name(error.index)} {_spelled(error.predicate, context)}"
    if isinstance(error, OSError) and error.strerror:
        return (f"{error.filename}: " if error.filename else "") + _spelled(error.strerror, context)
    if isinstance(error, Exception) and error.args and isinstance(error.args[0], Advice):
        return _spelled(error.args[0], context)
    return str(error) or type(error).__name__


def _spelled(message: str, context: click.Context) -> str:
    """The message with `--skip 2` for `skip=2`, wherever it names an argument for which this command has a flag."""
    options = {option.name: option for option in context.command.params if isinstance(option, click.Option)}

    def as_flag(name: str, value: Any) -> str:
        if not (option := options.get(name)):
            return as_keyword(name, value)
        flag = option.secondary_opts[-1] if value is False and option.secondary_opts else option.opts[-1]
        if option.is_flag or value is None:
            return flag
        return f"{flag} {value if re.fullmatch(r'[-._0-9A-Za-z]+', str(value)) else repr(value)}"

    return spelled(as_flag, *message.parts) if isinstance(message, Advice) else message
