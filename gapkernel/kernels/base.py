"""The operations that every kernel has. What a family of kernels supplies for them is in `core/kernel.py`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from typing import TYPE_CHECKING, Any, Literal, Unpack, cast

import numpy as np
from numpy.typing import ArrayLike

from gapkernel.advice import advice
from gapkernel.backends.planner import no_features_engine
from gapkernel.core.engine import Engine
from gapkernel.core.feature_map import FeatureMap
from gapkernel.core.kernel import KernelLike, Term
from gapkernel.core.memory import check_fits
from gapkernel.core.options import OptionKeywords, Options, resolve_options, takes_options
from gapkernel.encoding.collection import Encoded, Items, as_items, is_table, snapshot, take_items
from gapkernel.encoding.vectors import finite_floats
from gapkernel.explain.explanation import Explanation
from gapkernel.explain.operations import attribute, explain
from gapkernel.kernels.value import CLASSES, Value, check_flag, check_number, check_whole
from gapkernel.matrix.gradients import gradient
from gapkernel.matrix.lazy import MANY, LazyMatrix, PairMap, Workload
from gapkernel.matrix.maps import choose_route
from gapkernel.matrix.pairs import paired_values
from gapkernel.matrix.plan import Plan
from gapkernel.numerics.wide import Wide, in_range
from gapkernel.search.matches import matches
from gapkernel.search.nearest import nearest
from gapkernel.tiles.norms import NormalizedEngine, inverse_norms, self_values

if TYPE_CHECKING:
    from scipy.sparse import csr_array

    from gapkernel.matrix.operator import KernelMatrix

Collection = Iterable[Any]


class Kernel(Value, KernelLike):
    """A similarity of two items that is a dot product of their features.

    A kernel is an immutable value that holds its parameters alone. Sums, products, multiples and whole powers of
    kernels are kernels.

    >>> kernel = 0.5 * gk.Subsequence(2) + gk.Substring(2) / 2
    >>> round(kernel.pair("cat", "cat"), 3)
    1.0
    """

    __array_ufunc__ = None  # so that a NumPy scalar times a kernel is a kernel
    _is_constant = False
    _error_factor = cast(float, 1)  # how many times the formula magnifies the rounding error of a plain kernel
    _reads_records = cast(bool, False)  # whether an item is a record with fields
    _falls_back = cast(bool, False)  # whether it has a features engine that leaves the jobs past its limits to "dp"

    @takes_options
    def gram(
        self,
        X: Collection,
        Y: Collection | None = None,
        *,
        out: Any = None,
        extend: bool = False,
        **options: Unpack[OptionKeywords],
    ) -> np.ndarray:
        """The matrix of K(x, y).

        Args:
            X: the items of the rows.
            Y: the items of the columns. Without it the matrix is exactly symmetric, and each pair is computed once.
            out: a NumPy or CuPy array to fill, or a path ending in .zarr or .npy.
            extend: grow the .zarr at `out`, which holds the matrix of the first items, by its new entries alone.

        Returns:
            An array of shape (len(X), len(Y)). With `out`, it is that array, or the stored one opened for reading.

        >>> gk.Substring(2).gram(["cat", "car"]).round(3).tolist()
        [[1.0, 0.5], [0.5, 1.0]]
        """
        if getattr(out, "dtype", None) in (np.float32, np.float64):
            options.setdefault("dtype", out.dtype)
        resolved, symmetric = self._resolve(options), Y is None or Y is X
        if out is None:  # before encoding, which can be slow
            X, rows = _counted(X, "X")
            Y, columns = (X, rows) if symmetric else _counted(Y, "Y")
            check_fits((rows, columns), resolved.dtype)
        return self._lazy(X, Y, options).toarray(out, check_flag("extend", extend))

    def __call__(self, X: Collection, Y: Collection | None = None, **options: Any) -> np.ndarray:
        """The same as `gram`, which lets the kernel be the `kernel` of scikit-learn's `SVC`."""
        return self.gram(X, Y, **options)

    @takes_options
    def matrix(
        self, X: Collection, Y: Collection | None = None, *, store: Any = None, **options: Unpack[OptionKeywords]
    ) -> KernelMatrix:
        """The matrix as an object, which encodes and plans once and computes only what it is asked for.

        Args:
            X: the items of the rows.
            Y: the items of the columns; by default `X`.
            store: a path ending in .zarr. The matrix there is computed, resumed or reused, as by `gram(X, Y, out=)`,
                and then supplies every block and product.

        Returns:
            A `KernelMatrix`, which is a SciPy `LinearOperator` that can be indexed. Learners take it in place of `X`.

        >>> K = gk.Substring(2).matrix(["cat", "car", "dog"])
        >>> K[0, 1:].round(3), (K @ [1, 1, 1]).round(3)
        (array([0.5, 0. ]), array([1.5, 1.5, 1. ]))
        """
        from gapkernel.matrix.operator import KernelMatrix

        items = None
        if Y is None or Y is X:  # a learner will need the items themselves, as they are now
            items = snapshot(X.items if isinstance(X, Prepared) else as_items(X, "X"))
            X, Y = X if isinstance(X, Prepared) else items, None
        lazy = self._lazy(X, Y, options, MANY)
        return KernelMatrix(lazy if store is None else lazy.stored_at(store), items)

    @takes_options
    def matvec(
        self, X: Collection, Y: Collection | None, V: ArrayLike, **options: Unpack[OptionKeywords]
    ) -> np.ndarray:
        """K(X, Y) @ V without the matrix, in time linear in the corpus wherever the kernel's features allow.

        Args:
            X: the items of the rows.
            Y: the items of the columns, or None for `X`.
            V: an array of shape (len(Y),) or (len(Y), m).

        Returns:
            An array of shape (len(X),) or (len(X), m).

        >>> gk.Substring(2).matvec(["cart"], ["cat", "car"], [1, -1]).round(3)
        array([-0.408])
        """
        return self._lazy(X, Y, options, Workload(vectors=np.shape(V)[1] if np.ndim(V) == 2 else 1)).product(V)

    def pair(self, s: Any, t: Any) -> float:
        """K(s, t) for the two items `s` and `t`.

        >>> round(gk.Subsequence(2).pair("cat", "car"), 3)
        0.444
        """
        if not self._reads_records and all(map(_is_text_column, (s, t))):
            raise TypeError(
                "pair compares two items, but these are two columns; pairs(S, T) compares them row by row, and "
                "pair(list(s), list(t)) reads each as one sequence"
            )
        return float(self.gram([s], [t], client=None)[0, 0])

    @takes_options
    def pairs(self, S: Collection, T: Collection, **options: Unpack[OptionKeywords]) -> np.ndarray:
        """K(S[i], T[i]) for each i, on this machine's CPU.

        Args:
            S, T: two collections of the same length.

        Returns:
            An array with a value for each pair.

        >>> gk.Substring(2).pairs(["cat", "cat"], ["car", "dog"]).round(3)
        array([0.5, 0. ])
        """
        resolved, rows, columns = self._resolve(options), self._encoded(S, "S"), self._encoded(T, "T")
        rows.check_comparable(columns)
        self._check_tokens(rows, columns)
        if len(rows) != len(columns):
            raise ValueError(f"S has {len(rows):,} items and T has {len(columns):,}; gram compares each with each")
        return paired_values(self, rows, columns, resolved)

    @takes_options
    def diag(self, X: Collection, **options: Unpack[OptionKeywords]) -> np.ndarray:
        """An array of K(x, x) for each item of `X`, at the cost of one pair each.

        >>> gk.Substring(1, normalize=False).diag(["aab", ""])
        array([5., 0.])
        """
        resolved, items = self._resolve(options), self._encoded(X, "X")
        values = self_values(self._engine(items, items, resolved), items, resolved.progress)
        return in_range(values.floats(), resolved.dtype)

    @takes_options
    def nearest(
        self,
        X: Collection,
        Y: Collection | None = None,
        *,
        k: int = 10,
        threshold: float | None = None,
        approximate: bool = False,
        **options: Unpack[OptionKeywords],
    ) -> tuple[np.ndarray, np.ndarray]:
        """The best matches of each item, without holding the matrix.

        Args:
            X: the queries.
            Y: the items to search. Without it `X` is searched, and an item is not its own neighbour.
            k: the number of neighbours of each query.
            threshold: places whose value is below this hold the index −1 and the value 0.
            approximate: compute only the pairs that a sketch suggests. Values stay exact, but some may be missed.

        Returns:
            (indices, values), each of shape (len(X), k), best first. Equal values go to the lower index.

        >>> gk.Substring(2).nearest(["cart"], ["dog", "car", "cat"], k=2)[0]
        array([[1, 2]])
        """
        k, approximate = check_whole("k", k), check_flag("approximate", approximate)
        threshold = None if threshold is None else check_number("threshold", threshold)
        return nearest(self._lazy(X, Y, options), k, threshold, approximate, Y is None)

    @takes_options
    def matches(
        self,
        X: Collection,
        Y: Collection | None = None,
        *,
        threshold: float,
        approximate: bool = False,
        **options: Unpack[OptionKeywords],
    ) -> csr_array:
        """Every pair whose value is at or above a threshold, within rounding, without holding the matrix.

        Args:
            X: the items of the rows.
            Y: the items of the columns. Without it `X` is searched, and the result is symmetric with no diagonal.
            threshold: a number above 0.
            approximate: compute only the pairs that a sketch suggests. Values stay exact, but a pair may be missed.

        Returns:
            A sparse array of shape (len(X), len(Y)) that holds those values.

        >>> gk.Substring(2).matches(["cat", "dog", "cats"], threshold=0.8).toarray().round(2)
        array([[0.  , 0.  , 0.82],
               [0.  , 0.  , 0.  ],
               [0.82, 0.  , 0.  ]])
        """
        threshold, approximate = check_number("threshold", threshold), check_flag("approximate", approximate)
        return matches(self._lazy(X, Y, options), threshold, approximate, Y is None)

    def prepare(self, Y: Collection) -> Prepared:
        """A copy of the collection `Y` that keeps its encoding and norms. It is accepted wherever a collection is.

        >>> kernel = gk.Substring(2)
        >>> corpus = kernel.prepare(["cat", "dog"])
        >>> kernel.gram(["cat"], corpus).round(3)
        array([[1., 0.]])
        """
        items = Y.items if isinstance(Y, Prepared) else snapshot(as_items(Y, "Y"))
        encoded = self._encode(items, "Y")
        self._engine(self._encode(items[:1], "Y"), encoded, self._resolve({})).ready()
        return Prepared(self, items, encoded)

    @takes_options
    def plan(
        self,
        X: Collection,
        Y: Collection | None = None,
        *,
        operation: Literal["gram", "matvec"] = "gram",
        **options: Unpack[OptionKeywords],
    ) -> Plan:
        """What a call would do, without doing it.

        Args:
            X, Y: the call's items.
            operation: "gram", or "matvec" for a product with one vector.

        Returns:
            A `Plan`, with the engine, the device, and estimates of the time and the memory.

        >>> gk.Subsequence(3).plan(["cat", "cart"], operation="matvec").route
        'tiles'
        """
        if operation not in ("gram", "matvec"):
            raise ValueError(f"operation must be 'gram' or 'matvec', not {operation!r}")
        lazy = self._lazy(X, Y, options, Workload() if operation == "matvec" else None)
        return Plan.of(lazy.engine, lazy.options) if operation == "gram" else Plan.of_product(lazy)

    @takes_options
    def gradient(
        self,
        X: Collection,
        Y: Collection | None = None,
        *,
        wrt: Iterable[str] | None = None,
        **options: Unpack[OptionKeywords],
    ) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """The matrix and its exact derivatives.

        Args:
            X, Y: the items, as for `gram`.
            wrt: the paths of the parameters, as in `parameters`; by default all the continuous ones.

        Returns:
            (matrix, {path: derivative}). The derivatives by a dict of weights are stacked on a last axis.

        >>> K, derivatives = gk.Subsequence(3, normalize=False).gradient(["cat"])
        >>> K, derivatives["decay"]
        (array([[0.015625]]), array([[0.1875]]))
        """
        return gradient(self, *self._sides(X, Y), wrt, self._resolve(options))

    def explain(self, s: Any, t: Any, *, top: int = 10) -> Explanation:
        """Why the items `s` and `t` are alike: an `Explanation` with their `top` features and a weight for each token.

        >>> gk.Substring(2, normalize=False).explain("cat", "car").features
        [(('c', 'a'), 1.0)]
        """
        return explain(Term(self, *self._sides([s], [t]), Wide.ones(1), (s, t)), check_whole("top", top, least=0))

    def attribute(self, s: Any, Y: Collection, weights: ArrayLike) -> np.ndarray:
        """An array with a weight for each position of the item `s`, which sums to Σ_j weights[j] · K(s, Y[j]).

        >>> gk.Substring(2, normalize=False).attribute("cat", ["car"], [1.0])
        array([0.5, 0.5, 0. ])
        """
        (row, columns), numbers = self._sides([s], Y), finite_floats(weights, "weights")
        if numbers.shape not in ((count := len(columns),), (1, count)):  # the second is an SVM's dual_coef_
            raise ValueError(f"weights must hold one number for each of the {count} items of Y, not {numbers.shape}")
        return attribute(Term(self, row, columns, Wide.of(numbers.ravel())))

    def features(self, X: Collection) -> tuple[csr_array, list[Any]]:
        """The explicit features of the items `X`.

        Returns:
            (matrix, names): a sparse row for each item and a name for each column. `matrix @ matrix.T` is `gram(X)`.

        >>> matrix, names = gk.Substring(1, normalize=False).features(["aab"])
        >>> sorted(zip(names, matrix.toarray()[0].tolist()))
        [(('a',), 2.0), (('b',), 1.0)]
        """
        items = self._encoded(X, "X")
        matrix, names = self._scaled_features(items, Wide.ones(len(items)))
        in_range(matrix.data, "float64")
        if max(matrix.nnz, *matrix.shape) < 2**31:  # scikit-learn's linear models take no other indices
            matrix.indices, matrix.indptr = matrix.indices.astype(np.int32), matrix.indptr.astype(np.int32)
        return matrix, names

    @takes_options
    def sketch(self, X: Collection, dim: int = 4096, *, seed: int = 0, **options: Unpack[OptionKeywords]) -> np.ndarray:
        """Dense rows whose dot products estimate the kernel. Nothing is fitted, so any two calls' rows may meet.

        Args:
            X: the items.
            dim: the length of a row. The error of a normalised value is about 1 / sqrt(dim).
            seed: chooses the random projection.

        Returns:
            An array of shape (len(X), dim).

        >>> gk.Subsequence(2).sketch(["cat", "car"], 64).shape
        (2, 64)
        """
        dim, seed = check_whole("dim", dim), check_whole("seed", seed, least=0)
        return self._sketch(self._encoded(X, "X"), dim, seed, self._resolve(options))

    def normalized(self) -> Kernel:
        """The kernel K(s, t) / sqrt(K(s, s) · K(t, t)).

        >>> gk.Substring(2, normalize=False).normalized()
        Substring(length=2)
        """
        if hasattr(self, "normalize"):
            return self.replace(normalize=True)
        return self if self._normalizes else _operation("Normalized", self)

    def on(self, key: Any) -> Kernel:
        """This kernel on `item[key]`, or on a data frame's column `key`.

        >>> gk.Substring(1, normalize=False).on("name").pair({"name": "ab"}, {"name": "b"})
        1.0
        """
        return _operation("On", self, key)

    def rbf(self, gamma: float = 1.0) -> Kernel:
        """The kernel exp(gamma · (K(s, t) − K(s, s)/2 − K(t, t)/2)), for a `gamma` above 0.

        >>> round(gk.Substring(2).rbf(gamma=2).pair("cat", "car"), 3)
        0.368
        """
        return _operation("Rbf", self, gamma)

    def tanimoto(self) -> Kernel:
        """The kernel K(s, t) / (K(s, s) + K(t, t) − K(s, t)), which is 0 where both items have no features.

        >>> round(gk.Substring(2, normalize=False).tanimoto().pair("cat", "car"), 3)
        0.333
        """
        return _operation("Tanimoto", self)

    def __add__(self, other: Kernel | float) -> Kernel:
        return _operation("Sum", self, other) if isinstance(other, Kernel | Real) else NotImplemented

    def __radd__(self, other: float) -> Kernel:
        return self if type(other) is int and other == 0 else self + other  # `sum` starts from 0

    def __mul__(self, other: Kernel | float) -> Kernel:
        return _operation("Product", self, other) if isinstance(other, Kernel | Real) else NotImplemented

    __rmul__ = __mul__

    def __truediv__(self, divisor: float) -> Kernel:
        return self * (1 / check_number("a kernel's divisor", divisor)) if isinstance(divisor, Real) else NotImplemented

    def __pow__(self, exponent: int) -> Kernel:
        return _operation("Power", self, exponent)

    # The private methods below add the options, normalising and the planner's choices to a family's hooks.

    @property
    def _normalizes(self) -> bool:
        return getattr(self, "normalize", False)

    @property
    def _is_cosine(self) -> bool:
        """Whether a value is the cosine of the angle between two items' features."""
        return self._normalizes

    def _resolve(self, options: Mapping[str, Any]) -> Options:
        return resolve_options(self._options, options)

    def _exact_options(self) -> Options:
        return self._resolve({"dtype": "float64", "device": "cpu", "engine": "auto"})

    def _encoded(self, collection: Collection, name: str) -> Encoded:
        if not isinstance(collection, Prepared):
            return self._encode(as_items(collection, name), name)
        return collection.encoded if collection.kernel._key() == self._key() else self._encode(collection.items, name)

    def _prepared(self, collection: Collection, name: str, copy: bool = False) -> Prepared:
        """The items, or with `copy` a snapshot of them, beside their encoding. Norms wait until they are needed."""
        items = collection.items if isinstance(collection, Prepared) else as_items(collection, name)
        items = snapshot(items) if copy else items
        return Prepared(self, items, self._encoded(collection if isinstance(collection, Prepared) else items, name))

    def _sides(self, X: Collection, Y: Collection | None) -> tuple[Encoded, Encoded]:
        rows = self._encoded(X, "X")
        columns = rows if Y is None or Y is X else self._encoded(Y, "Y")
        rows.check_comparable(columns)
        self._check_tokens(rows, columns)
        return rows, columns

    def _engine(self, rows: Encoded, columns: Encoded, options: Options) -> Engine:
        raw = self._raw_engine(rows, columns, options)
        if options.device.startswith("cuda") and raw.hints.device == "cpu" and not self._is_constant:
            raise ValueError(advice(f"{self!r} has no CUDA engine", "use $device or 'cpu'", device="auto"))
        return NormalizedEngine(raw) if self._normalizes else raw

    def _feature_map(self, matrix: LazyMatrix) -> FeatureMap:
        """The route of the matrix's products."""
        raw_map = partial(self._raw_feature_map, matrix.columns, replace(matrix.options, client=None))
        return choose_route(raw_map, self._raw_engine if self._normalizes else None, matrix)

    def _scaled_features(self, items: Encoded, scale: Wide) -> tuple[csr_array, list[Any]]:
        return self._features(items, lambda: scale * self._inverse_norms(items) if self._normalizes else scale)

    def _terms(self, term: Term) -> Iterator[Term]:
        """The kernel as a sum of scaled raw kernels, which is the form that can be explained."""
        scales = term.scales
        if self._normalizes:
            scales = scales * self._inverse_norms(term.row) * self._inverse_norms(term.columns)
        yield replace(term, kernel=self, scales=scales)

    def _inverse_norms(self, items: Encoded) -> Wide:
        """Those of the raw kernel."""
        return inverse_norms(self._raw_engine(items, items, self._exact_options()), items)

    def _lazy(self, X: Collection, Y: Collection | None, options: Any, workload: Workload | None = None) -> LazyMatrix:
        resolved = self._resolve(options)
        return self._checked(LazyMatrix(self, *self._sides(X, Y), resolved, workload))

    def _checked(self, matrix: LazyMatrix) -> LazyMatrix:
        """Refuse engine="features" if no part of the call would use features. Products may use a feature map."""
        options = matrix.options
        wanted = options.engine == "features" and not self._falls_back and not options.device.startswith("cuda")
        if wanted and all(matrix.shape):
            by_map = matrix.workload is not None and not isinstance(matrix.planned_map(), PairMap)
            if not by_map and "features" not in matrix.engine.hints.method:
                raise no_features_engine(f"{self!r} compares these items pair by pair")
        return matrix


@dataclass(frozen=True, eq=False, repr=False)
class Prepared:
    """What `kernel.prepare` returns: a collection with its encoding. Any other kernel reads it as the plain items.

    >>> gk.Subsequence(2).prepare(["cat", "dog"])
    <2 items prepared for Subsequence(length=2)>
    """

    kernel: Kernel
    items: Items
    encoded: Encoded

    def __len__(self) -> int:
        return len(self.encoded)

    def __getitem__(self, index: Any) -> Any:
        return self.items[index]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.items)

    def _take(self, indices: np.ndarray) -> Prepared:
        return Prepared(self.kernel, take_items(self.items, indices), self.encoded.take(indices))

    def __repr__(self) -> str:
        return f"<{len(self):,} items prepared for {self.kernel!r}>"

    def __reduce__(self) -> tuple[Any, ...]:
        # Encodings are private and may change between releases; the items do not.
        return self.kernel.prepare, (self.items,)


def _operation(name: str, kernel: Kernel, *arguments: Any) -> Kernel:
    """The algebra's kernel of this name. The options that its operands carry move out to it."""
    options = dict(kernel._options)
    if name in ("Sum", "Product"):  # a number is the second operand, on whichever side it was written
        second = arguments[0] if isinstance(arguments[0], Kernel) else CLASSES["Constant"](*arguments)
        for option, value in second._options.items():
            if options.setdefault(option, value) != value:
                raise ValueError(f"the two kernels carry different values of {option}; call with_options on the result")
        arguments = (second._copy({}),)
    return CLASSES[name](kernel._copy({}), *arguments)._copy(options)


def _counted(collection: Any, name: str) -> tuple[Collection, int]:
    items = collection if isinstance(collection, Prepared) else as_items(collection, name)
    return items, items.shape[0] if is_table(items) else len(items)  # type: ignore[union-attr]


def _is_text_column(item: Any) -> bool:
    return type(item).__name__ == "Series" and isinstance(next(iter(item), None), str)
