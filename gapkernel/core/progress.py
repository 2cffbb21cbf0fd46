"""The progress bar."""

from __future__ import annotations

import sys
import time
from typing import Any

PATIENCE = 2.0  # seconds before a bar appears unasked


class Progress:
    """A bar on standard error for a job of size 1. `show=None` waits, and needs a terminal or a notebook.

    `done` is the share that an earlier run finished; `update` takes the share finished since.
    """

    def __init__(self, show: bool | None, label: str, done: float = 0) -> None:
        self._show, self._label, self._done = show, label, done
        self._started = time.monotonic()
        self._bar: Any = None

    def update(self, share: float) -> None:
        share = min(self._done + share, 1)
        if self._bar is None and self._due():
            from tqdm import tqdm

            shape = "{desc} {percentage:3.0f}%|{bar}| {remaining} left"
            self._bar = tqdm(total=1, initial=share, desc=self._label, bar_format=shape, file=sys.stderr, miniters=0)
        if self._bar is not None:
            self._bar.update(max(share - self._bar.n, 0))

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()

    def _due(self) -> bool:
        if self._show is not None:
            return self._show
        if time.monotonic() - self._started < PATIENCE:
            return False
        return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
