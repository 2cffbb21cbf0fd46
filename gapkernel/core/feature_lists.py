"""These names have moved."""

from gapkernel.core.feature_map import check_listable as check_listable
from gapkernel.core.feature_map import stack_rows as stack_rows
