"""These names have moved."""

from gapkernel.core.files import claimed as claimed
from gapkernel.core.files import writing as writing
