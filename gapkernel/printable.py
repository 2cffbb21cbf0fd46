"""Users' text as it is shown to them."""

from __future__ import annotations

import re

# Controls, which can drive a terminal, separators of lines, overrides of direction, and halves of surrogate pairs.
_HIDDEN = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: object) -> str:
    """The text on one line, with what is invisible or would act on a terminal written as an escape."""
    return _HIDDEN.sub(lambda found: ascii(found[0])[1:-1], str(text))
