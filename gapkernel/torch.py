"""Any kernel as a covariance module of GPyTorch, and so of BoTorch.

Those libraries want their inputs as a tensor, so `TokenCodes` turns each item into a row of numbers, and `GPKernel`
turns the rows back. The forward pass computes values alone, and each distinct pair once. The backward pass computes the
derivatives tile by tile, and sums each tile against the incoming gradient at once. Only while training on a matrix no
larger than one such tile does the forward pass compute the derivatives too, which saves computing the values twice.

>>> import gapkernel as gk
>>> codes = TokenCodes(["cat", "car"])
>>> covariance = GPKernel(gk.Subsequence(2), codes)
>>> round(covariance(codes.encode(["cat"]), codes.encode(["car"])).to_dense().item(), 3)
0.444
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from gapkernel.core.errors import ItemError, UnsupportedError
from gapkernel.encoding.collection import as_items
from gapkernel.encoding.sequences import Token, Tokenizer, check_tokenizer, encode_sequences
from gapkernel.extras import require
from gapkernel.kernels.base import Kernel
from gapkernel.kernels.value import fitted_ranges, numbers_of, with_numbers
from gapkernel.matrix.gradients import JET_ENTRIES, weighted_diagonal_gradient, weighted_gradient

if TYPE_CHECKING:
    import gpytorch
    import torch
else:
    torch, gpytorch = require("torch", "torch"), require("gpytorch", "torch")

__all__ = ["GPKernel", "TokenCodes"]

MARGIN = 1e-4  # a value on a bound starts this share of itself inside it, since a sigmoid never reaches its ends
ROUNDING = 1e-6  # float32 may round a value this far above its upper bound, where the kernel could refuse it
FEW_PAIRS = 256  # batches up to this size are computed together as a list of pairs, since a call for each costs more
SEPARATORS = {None: "", "smiles": "", "words": " "}  # what joins each tokenizer's tokens into a text again


class TokenCodes:
    """A number for each token that occurs in `items`, counting from 1.

    Args:
        items: strings or lists of tokens. Give all the candidates, so that no token is new and no item is longer.
        tokenizer: None for characters, "words", "smiles" or a function, as for a kernel.

    >>> codes = TokenCodes(["CCl", "CO"], tokenizer="smiles")
    >>> codes.tokens, codes.encode(["ClC", "O"]).tolist()
    (['C', 'Cl', 'O'], [[2.0, 1.0], [3.0, 0.0]])
    """

    def __init__(self, items: Iterable[Any], tokenizer: Tokenizer = None) -> None:
        self.tokenizer, items = check_tokenizer(tokenizer), as_items(items, "items")
        encoded = encode_sequences(items, self.tokenizer, "items")
        self.tokens: list[Token] = sorted(encoded.tokens, key=ascii)
        self.width = max(encoded.longest, 1)
        are_texts = not callable(tokenizer) and all(isinstance(item, str) for item in items)
        self._separator = SEPARATORS[self.tokenizer] if are_texts else None  # type: ignore[index]

    def encode(self, items: Iterable[Any]) -> torch.Tensor:
        """A row of codes for each item, padded with 0 to `width` or to a longer item, in PyTorch's default dtype."""
        encoded = encode_sequences(as_items(items, "items"), self.tokenizer, "items")
        code_of = {token: code for code, token in enumerate(self.tokens, 1)}
        codes = np.array([code_of.get(token, 0) for token in encoded.tokens], np.int64)[encoded.codes]
        for place in np.flatnonzero(codes == 0)[:1]:
            item, token = int(encoded.offsets.searchsorted(place, "right")) - 1, encoded.tokens[encoded.codes[place]]
            raise ItemError("items", item, f"has the token {token!r}, which has no code; give TokenCodes this item too")
        rows = np.zeros((len(encoded), max(self.width, encoded.longest)))
        rows[np.arange(rows.shape[1]) < encoded.sizes[:, None]] = codes
        return torch.as_tensor(rows, dtype=torch.get_default_dtype())

    def decode(self, x: torch.Tensor) -> Any:
        """The item of each row, in nested lists of the shape `x.shape[:-1]`.

        Texts come back as texts, with one space between words. Other items, and all that a function has split, come
        back as lists of tokens.
        """
        rows = torch.as_tensor(x).detach().cpu().numpy()
        if rows.ndim > 2:
            return [self.decode(batch) for batch in rows]
        for value in rows[~((rows >= 0) & (rows <= len(self.tokens)) & (rows == rows.round()))][:1]:
            raise ValueError(
                f"{value:g} is not one of these {len(self.tokens)} codes; pass rows of `encode` as they are, with no "
                f"input transform such as Normalize, and choose among them with optimize_acqf_discrete"
            )
        lists = [[self.tokens[code - 1] for code in row if code] for row in np.atleast_2d(rows).astype(int).tolist()]
        items: list[Any] = lists if self._separator is None else list(map(self._separator.join, lists))
        return items if rows.ndim == 2 else items[0]


class GPKernel(gpytorch.kernels.Kernel):
    """`kernel` on rows of `codes`, with a parameter `raw_<path>` for each path that `kernel.gradient` covers.

    A parameter or a length weight of 0 stays 0. All batches share the parameters. Results have the dtype and the device
    of the inputs, and there is no derivative by the inputs.

    Args:
        kernel: the starting point. It takes the tokenizer of `codes`, if that has one.
        codes: the `TokenCodes` that made the inputs.
        bounds: {path: (low, high)}. The default is (1e-3, 1) for a decay and (1e-5, 1e5) for the rest.
        fixed: the paths that keep their values.
    """

    def __init__(
        self,
        kernel: Kernel,
        codes: TokenCodes,
        bounds: Mapping[str, tuple[float, float]] | None = None,
        fixed: Sequence[str] = (),
    ) -> None:
        super().__init__()
        if not isinstance(kernel, Kernel) or not isinstance(codes, TokenCodes):
            given = f"{type(kernel).__name__} and {type(codes).__name__}"
            raise TypeError(f"GPKernel takes a kernel of gapkernel's and a TokenCodes, not {given}")
        self.codes, self._start = codes, _with_tokenizer(kernel, codes.tokenizer)
        self._ranges = fitted_ranges(kernel, bounds, fixed)
        self._fitted = numbers_of(kernel, self._ranges) > 0
        for path, (low, high) in self._ranges.items():
            values = numbers_of(kernel, [path])
            values = values[values > 0]
            if not (low < high and low <= values.min() and values.max() <= high):
                raise ValueError(
                    f"{path} is {kernel.parameters[path]}, which must lie in a range to be fitted, but its bounds are "
                    f"({low:g}, {high:g}); give it others in bounds=, or name it in fixed="
                )
            margins = MARGIN * np.minimum(values, high - low)
            shares = (np.clip(values, low + margins, high - margins) - low) / (high - low)
            raw = torch.logit(torch.as_tensor(shares)).to(torch.get_default_dtype())
            self.register_parameter(f"raw_{path}", torch.nn.Parameter(raw))
            self.register_constraint(f"raw_{path}", gpytorch.constraints.Interval(low, high))

    @property
    def kernel(self) -> Kernel:
        """The plain kernel at the parameters' present values."""
        return self._at(self._present())

    def forward(
        self, x1: torch.Tensor, x2: torch.Tensor, diag: bool = False, last_dim_is_batch: bool = False, **params: Any
    ) -> torch.Tensor:
        """The matrix of each batch or, with `diag`, the value of each row of `x1` with the same row of `x2`."""
        if last_dim_is_batch:
            raise ValueError("a row of codes is one item, so its last dimension cannot be a batch")
        if x1.dtype not in (torch.float32, torch.float64):
            raise TypeError(f"the rows of codes must be float32 or float64, not {x1.dtype}")
        (items, (i, j)), present = self._distinct(x1, x2), self._present()
        theta = torch.cat([x1.new_zeros(0), *(values.to(x1) for values in present.values())])
        call = _Call(
            self._at(present), items, list(present), self._fitted, theta, self.training and theta.requires_grad
        )
        if diag:
            i, j = np.broadcast_arrays(i, j)
            values = call.pairs(i, j)
        else:
            batch = np.broadcast_shapes(i.shape[:-1], j.shape[:-1])
            i, j = (np.broadcast_to(side, (*batch, side.shape[-1])) for side in (i, j))
            shape, count = (*batch, i.shape[-1], j.shape[-1]), int(np.prod(batch))
            values = call.batches(i.reshape(count, shape[-2]), j.reshape(count, shape[-1])).reshape(shape)
        # A zero that depends on the inputs makes asking for their derivative an error, and never a silent 0.
        if (zero := x1[..., :0].sum() + x2[..., :0].sum()).requires_grad:
            zero.register_hook(_refuse_derivative)
            return values + zero.to(values)
        return values

    def extra_repr(self) -> str:
        return repr(self.kernel)

    def _present(self) -> dict[str, torch.Tensor]:
        """The values under each fitted path, but for those that are 0."""
        names = {path: f"raw_{path}" for path in self._ranges}
        return {
            path: getattr(self, f"{name}_constraint").transform(getattr(self, name)) for path, name in names.items()
        }

    def _at(self, present: dict[str, torch.Tensor]) -> Kernel:
        highs = ((value, self._ranges[path][1]) for path, values in present.items() for value in values.tolist())
        numbers = [high if high < value < high * (1 + ROUNDING) else value for value, high in highs]
        return with_numbers(self._start, present, numbers)

    def _distinct(self, *inputs: torch.Tensor) -> tuple[list[Any], list[np.ndarray]]:
        """The distinct items of these tensors, and for each row of each tensor the number of its item."""
        numbers: dict[bytes, int] = {}
        found = []
        for x in inputs:
            rows = x.detach().to("cpu", inputs[0].dtype).numpy()
            keys = (row.tobytes() for row in rows.reshape(-1, x.shape[-1]))
            found.append(np.array([numbers.setdefault(key, len(numbers)) for key in keys], int).reshape(x.shape[:-1]))
        distinct = np.frombuffer(bytearray().join(numbers), rows.dtype).reshape(len(numbers), rows.shape[-1])
        return self.codes.decode(torch.as_tensor(distinct)), found


@dataclass(frozen=True)
class _Call:
    """One forward pass. Its methods take arrays of numbers in `items`, and return tensors that depend on `theta`."""

    kernel: Kernel
    items: list[Any]
    paths: list[str]
    fitted: np.ndarray  # for each number under `paths`, whether it is in `theta`: a length weight of 0 is not
    theta: torch.Tensor
    expects_backward: bool

    def batches(self, i: np.ndarray, j: np.ndarray) -> torch.Tensor:
        """K(i[b, r], j[b, c]) by [b, r, c]. BoTorch puts the training items in each batch, beside a few candidates."""
        if not (i.size and j.size):
            return self.theta.new_zeros(*i.shape, j.shape[1])
        shared_rows, shared_columns = (i == i[0]).all(axis=0), (j == j[0]).all(axis=0)
        if shared_rows.all() or shared_columns.all():
            return self.block(i, j)
        if shared_columns.any():
            parts = [self.block(i, j[:, shared_columns]), self.batches(i, j[:, ~shared_columns])]
            return torch.cat(parts, -1)[..., np.argsort(np.argsort(~shared_columns, kind="stable"))]
        if shared_rows.any():
            return self.batches(j, i).mT
        if len(np.unique(i)) * len(np.unique(j)) <= i.size * j.shape[1]:  # as for folds, which share most items
            return self.block(i, j)
        if i.shape[1] * j.shape[1] <= FEW_PAIRS:
            return self.pairs(*np.broadcast_arrays(i[:, :, None], j[:, None, :]))
        return torch.stack([self.block(rows, columns) for rows, columns in zip(i, j, strict=True)])

    def block(self, i: np.ndarray, j: np.ndarray) -> torch.Tensor:
        """K(i[..., r], j[..., c]), from one matrix of all the items in `i` against all those in `j`."""
        rows, columns = np.unique(i), np.unique(j)
        X, Y = self._some(rows), None if np.array_equal(rows, columns) else self._some(columns)
        if self.expects_backward and len(rows) * len(columns) * (1 + len(self.theta)) <= JET_ENTRIES:
            values, by_path = self.kernel.gradient(X, Y, wrt=self.paths, device="cpu", client=None)
            planes = np.dstack([by_path[path] for path in self.paths])
            matrix = self._tensor(values, lambda weights: np.einsum("ijp,ij->p", planes, weights))
        else:
            matrix = self._tensor(self.kernel.gram(X, Y), lambda weights: self._by_matrix(X, Y, weights))
        if i.size == i.shape[-1] and j.size == j.shape[-1] and (np.diff(i) > 0).all() and (np.diff(j) > 0).all():
            return matrix.reshape(*i.shape, -1)  # it is in order already, and a copy would double the memory
        return matrix[rows.searchsorted(i)[..., :, None], columns.searchsorted(j)[..., None, :]]

    def pairs(self, i: np.ndarray, j: np.ndarray) -> torch.Tensor:
        """K(i[...], j[...]), for two arrays of one shape."""
        distinct, places = np.unique(np.minimum(i, j) * len(self.items) + np.maximum(i, j), return_inverse=True)
        left, right = np.divmod(distinct, max(len(self.items), 1))
        same, values = left == right, np.empty(len(distinct))
        if same.any():
            values[same] = self.kernel.diag(self._some(left[same]))
        if not same.all():
            values[~same] = self.kernel.pairs(self._some(left[~same]), self._some(right[~same]))

        def gradient(weights: np.ndarray) -> np.ndarray:
            items, options = self.kernel._encoded(self._some(left[same]), "X"), self.kernel._resolve({})
            total = weighted_diagonal_gradient(self.kernel, items, self.paths, weights[same], options)
            for row in np.unique(left[~same]):
                own = ~same & (left == row)
                total += self._by_matrix([self.items[row]], self._some(right[own]), weights[None, own])
            return total

        return self._tensor(values, gradient)[torch.as_tensor(places.reshape(i.shape))]

    def _some(self, numbers: np.ndarray) -> list[Any]:
        return [self.items[number] for number in numbers]

    def _by_matrix(self, X: list[Any], Y: list[Any] | None, weights: np.ndarray) -> np.ndarray:
        rows, columns = self.kernel._sides(X, Y)
        return weighted_gradient(self.kernel, rows, columns, self.paths, weights, self.kernel._resolve({}))

    def _tensor(self, values: np.ndarray, gradient: Callable[[np.ndarray], np.ndarray]) -> torch.Tensor:
        """`gradient` takes a weight for each value, and returns an entry for each number under `paths`."""
        return _Values.apply(self.theta, values, lambda weights: gradient(weights)[self.fitted])


class _Values(torch.autograd.Function):
    """Values that were computed at `theta`, with a function that gives the gradient of their weighted sum."""

    @staticmethod
    def forward(context: Any, theta: torch.Tensor, values: np.ndarray, gradient: Callable[..., Any]) -> torch.Tensor:
        context.gradient = gradient
        result = torch.as_tensor(values).to(theta)
        if not result.isfinite().all():
            raise OverflowError("the kernel's values are too large for float32; use float64, or normalize=True")
        return result

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, weights: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        return torch.as_tensor(context.gradient(weights.cpu().numpy())).to(weights), None, None


def _refuse_derivative(_: torch.Tensor) -> None:
    raise UnsupportedError(
        "GPKernel has no derivative by its inputs, which are codes of tokens; "
        "choose among candidates with optimize_acqf_discrete"
    )


def _with_tokenizer(kernel: Kernel, tokenizer: Tokenizer) -> Kernel:
    """The kernel, splitting texts as the codes do. If those are of characters, the kernel splits them as it likes."""
    if tokenizer is None:
        return kernel
    own = {path: value for path, value in kernel.parameters.items() if path.rpartition("__")[2] == "tokenizer"}
    for value in own.values():
        if value not in (None, tokenizer):
            raise ValueError(f"the kernel has the tokenizer {value!r} and the codes {tokenizer!r}; give them the same")
    return kernel.replace(**dict.fromkeys(own, tokenizer))
