"""The error that results promise, and the check that they fit their type."""

import numpy as np

TOLERANCE = {"float32": 1e-4, "float64": 1e-11}  # the promised error, as a share of sqrt(K(s, s) · K(t, t))


def in_range(values: np.ndarray, dtype: str, ceiling: float = np.inf) -> np.ndarray:
    peak = max(values.max(initial=0), -values.min(initial=0))
    if not peak <= np.finfo(dtype).max:
        wider = ", or dtype='float64'" if np.isfinite(peak) or values.dtype == np.float32 else ""
        raise OverflowError(
            f"a raw kernel value is too large for {dtype}; use normalize=True or a smaller decay{wider}"
        )
    if peak > ceiling:
        values = np.clip(values, -ceiling, ceiling, out=values)
    with np.errstate(under="ignore"):
        return values.astype(dtype, copy=False)
