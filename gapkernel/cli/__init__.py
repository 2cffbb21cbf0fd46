"""The `gapkernel` command.

`commands` and `search` have the commands on matrices, and `training`, `serving` and `dna` those on models.
"""

import click

import gapkernel
from gapkernel.cli.commands import explain, gram, info
from gapkernel.cli.dna import scan, variants
from gapkernel.cli.search import duplicates, nearest
from gapkernel.cli.serving import attribute, predict, weights
from gapkernel.cli.training import train


@click.group(
    commands=[gram, nearest, duplicates, explain, info, train, predict, attribute, variants, scan, weights],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)
@click.version_option(gapkernel.__version__, prog_name="gapkernel")
def main() -> None:
    """Fast, exact Gram matrices of string, set and tree kernels."""
