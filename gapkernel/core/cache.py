"""These names have moved."""

from gapkernel.cached import Cache as Cache
from gapkernel.cached import Locks as Locks
