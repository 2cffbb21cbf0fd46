"""Run benchmark suites. Each is a module in `suites` with a function `run(data)` that yields rows of a table."""

import pkgutil
from importlib import import_module
from pathlib import Path

import click

from benchmarks.measuring import Data, machine

SUITES = sorted(module.name for module in pkgutil.iter_modules([str(Path(__file__).with_name("suites"))]))


@click.command(epilog=f"Suites: {', '.join(SUITES)}.")
@click.argument("suites", nargs=-1, metavar="[SUITE[.PART]]...")
@click.option("--data", type=click.Path(exists=True, file_okay=False, path_type=Path), help="A folder of corpora.")
@click.option("--prototype", type=click.Path(exists=True, path_type=Path), help="A Python file to time beside ours.")
def main(suites: tuple[str, ...], data: Path | None, prototype: Path | None) -> None:
    """Print each suite's results as a Markdown table. Without --data, the input is generated.

    SUITE.PART, such as large.names, runs one function of a suite.
    """
    if unknown := [suite for suite in suites if suite.partition(".")[0] not in SUITES]:
        raise click.BadParameter(f"there is no suite {unknown[0]}; choose from {', '.join(SUITES)}")
    click.echo(machine())
    for suite in suites or SUITES:
        click.echo(f"\n## {suite}")
        header: list[str] = []
        name, _, part = suite.partition(".")
        for row in getattr(import_module(f"benchmarks.suites.{name}"), part or "run")(Data(data, prototype)):
            if list(row) != header:
                header = list(row)
                click.echo(f"\n| {' | '.join(header)} |\n|{' --- |' * len(header)}")
            click.echo(f"| {' | '.join(f'{v:.3g}' if isinstance(v, float) else str(v) for v in row.values())} |")


if __name__ == "__main__":
    main()
