"""These names have moved."""

from gapkernel.tiles.running import fill_array as fill_array
from gapkernel.tiles.sinks import DeviceSink as DeviceSink
from gapkernel.tiles.sinks import scatter as scatter
