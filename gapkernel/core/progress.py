"""These names have moved."""

from gapkernel.core.threads import Progress as Progress
