"""The `gapkernel` command. `commands` has the commands on matrices, and `training` and `serving` those on models."""

from gapkernel.cli.commands import main
from gapkernel.cli.serving import attribute, predict, variants, weights
from gapkernel.cli.training import train

for command in (train, predict, attribute, variants, weights):
    main.add_command(command)

__all__ = ["main"]
