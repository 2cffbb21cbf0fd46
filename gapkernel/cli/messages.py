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
_BARE = r"[\w.+-]+"  # a value that needs no quotes in a shell


class Command(click.Command):
    """A command whose errors and warnings are a line each, and name flags where the library names arguments."""

    def invoke(self, context: click.Context) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")  # for a console that lacks some of the user's letters
        with warnings.catch_warnings():
            warnings.showwarning = lambda warning, *_: note(f"Warning: {self._reason(warning, context)}")
            try:
                return super().invoke(context)
            except (BrokenPipeError, click.Abort, click.exceptions.Exit):
                raise
            except EXPECTED as error:
                raise click.ClickException(printable(self._reason(error, context))) from None

    def _reason(self, error: Any, context: click.Context) -> str:
        subject, message = "", error.args[0] if error.args else ""
        if isinstance(error, AboutItem):
            name, message = context.meta.get(f"gapkernel.{error.side.partition('[')[0]}"), error.predicate
            subject = f"{name(error.index)} " if name else str(error).removesuffix(message)
        elif isinstance(error, OSError) and error.strerror:
            subject, message = f"{error.filename}: " if error.filename else "", error.strerror
        elif not isinstance(message, Advice):
            return str(error) or type(error).__name__
        return subject + (spelled(self._as_flag, *message.parts) if isinstance(message, Advice) else message)

    def _as_flag(self, name: str, value: Any) -> str:
        """`--skip 2` for `skip=2`, if this command has such a flag."""
        for option in self.params:
            if isinstance(option, click.Option) and option.name == name:
                flag = (option.secondary_opts if value is False and option.secondary_opts else option.opts)[-1]
                if option.is_flag or value is None:
                    return flag
                return f"{flag} {value if re.fullmatch(_BARE, str(value)) else repr(value)}"
        return as_keyword(name, value)


def command(*parameters: click.Parameter) -> Callable[[Callable[..., None]], Command]:
    return click.command(cls=Command, params=list(parameters))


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
