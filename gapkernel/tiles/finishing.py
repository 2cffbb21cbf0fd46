"""These names have moved."""

from gapkernel.core.engine import MakeEngine as MakeEngine
from gapkernel.tiles.cutting import threads as threads
from gapkernel.tiles.sinks import finish as finish
