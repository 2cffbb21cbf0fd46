"""Where the tests reach into the package: to shrink a limit, to force a route, or to see which steps ran.

A test takes the fixture `seams`, and names a limit or a step as the package does. Only this file knows the modules, so
a move in the package changes one line here. Prefer a public name, such as `plan(...).route`, where one shows the same.
"""

import threading
from contextlib import contextmanager
from functools import partial, reduce
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
import pytest

import gapkernel as gk
from gapkernel.backends.simd import emitter
from gapkernel.core.engine import Hints
from gapkernel.core.threads import Pool
from gapkernel.core.tile import DONE, STOP, new_control
from gapkernel.engines.subsequence.cell import program
from gapkernel.engines.subsequence.dense import DenseFeatures
from gapkernel.engines.subsequence.sparse import SharedSubsequences
from gapkernel.tiles.cutting import cut

# The limits and steps of each module. A name that several modules have is replaced in all of them.
SEAMS = {
    # Threads, tiles and files.
    "core.threads": "AHEAD BRIEF PATIENCE Pool",
    "tiles.cutting": "tile_edge",
    "tiles.running": "digested",
    "tiles.sinks": "finish _from_gpu",
    "tiles.store": "Store.begin Store.finish Store.remove Store.write exchange",
    "matrix.gradients": "JET_ENTRIES",
    "matrix.kept": "ALWAYS_FITS DISK_RESERVE available_memory cut scratch_folder tempfile",
    "matrix.pairs": "ListedPairs._values",
    # The vector sweep.
    "backends.simd.cell": "TALLEST_CHUNK",
    "backends.simd.comparison": "MOST_ROOM Comparison.values pack_targets run",
    "backends.simd.driver": "PAIRED",
    "backends.simd.emitter": "host",
    "engines.subsequence.cell": "LONGEST_PERIOD",
    "engines.subsequence.dp": "SubsequenceEngine.block",
    "engines.subsequence.small_jobs": "run",
    # Features and their maps.
    "backends.listing.lister": "BATCH_NODES Source.rows",
    "backends.listing.sparse_map": "LONGEST_SUM TASK_ENTRIES TASK_ITEMS SparseMap.fold",
    "backends.shared_features": "AUTO_BYTES BAND LEAST_SLAB SLAB_ROW STREAMING_BAND "
    "SharedFeatures._add SharedFeatures._fill_diagonal",
    "engines.subsequence.choices": "_by_features",
    "engines.subsequence.dense": "BandFeatures.fill DenseFeatures.holds",
    "engines.subsequence.feature_maps": "panel_map sparse_map",
    "engines.subsequence.gaps": "GapsRecurrence._compare",
    "engines.substring.features": "MOST_LISTED",
    "engines.weighted_degree.feature_map": "RUN_PATHS",
    # Windows, trees and explanations.
    "engines.windows.covering": "Covering.pair_seconds Covering.values",
    "engines.windows.engine": "INDEX_BYTES LEAST_PAIRS LEAST_SIDE WindowPairs._band WindowPairs._bytes",
    "engines.windows.near.index": "Index.most_items Index.seconds Index.values",
    "engines.windows.near.indexed_items": "CELLS",
    "engines.windows.near.slabs": "Slabs.most_items Slabs.seconds Slabs.values",
    "engines.windows.own_values": "OwnValues._costs",
    "engines.windows.screening": "Screenings.values",
    "engines.windows.table.weights": "VARIED SORTED STRETCH TableWeights.parts",
    "encoding.matches": "BLOCK_COLUMNS",
    "engines.trees.best_fragments": "MOST_STEPS",
    "engines.trees.dp": "LARGEST_TABLE RUN_NODES SOFT_RUN_NODES CpuTrees._diagonal walk",
    "engines.subsequence.attribution": "CHECKPOINT_BYTES FLOAT_BITS STACK_BYTES",
    "engines.subsequence.best_features": "MOST_STEPS",
    "explain.heat_maps": "MOST_PIXELS",
    # GPUs.
    "backends.costs": "COSTS.signature_pair GPU_COSTS.cpu_threads GPU_COSTS.start",
    "backends.cuda.blocks": "CudaEngine.hints",
    "engines.subsequence.cuda.dp": "LAUNCH_WORK TABLE_ENTRIES CudaDP.seconds",
    "engines.subsequence.cuda.features": "LONGEST_ITEM WIDEST",
    # Searches, models and training.
    "search.candidates": "_by_buckets _scan",
    "search.matches": "ALWAYS_FITS available_memory _check_sample",
    "kernels.base": "Kernel.gram",
    "kernels.subsequence": "Subsequence._sketch",
    "kernels.substring": "Substring._raw_engine",
    "models.dna": "BATCH_BASES DnaFolding._tile_seconds",
    "models.folding": "Folding.folded",
    "models.model": "Model._sums",
    "models.positions": "BATCH_SYMBOLS scored_mutations scored_windows",
    "models.solvers.coordinate_descent": "ENTRY_SECONDS MOST_PASSES",
    "models.solvers.quasi_newton": "Search.propose",
    "models.solvers.ridge": "DIRECT_ITEMS LANDMARKS System.preconditioner _conjugate_gradients",
    "models.solvers.svm": "BLOCK_BYTES BRIEF_SECONDS FEW_ITEMS FOCUS_COST FOCUS_FROM MOST_PRODUCTS MOST_TURNS "
    "STEP_ITEM_SECONDS STEP_SECONDS Solver._block_seconds descend optimise_pairs usual_seconds",
    "sklearn.transformers": "PROJECTED_ROWS",
    # Reading, and the command line.
    "formats.brackets": "BLOCK",
    "formats.reading": "ALWAYS_FITS BATCH_BYTES available_memory",
    "formats.sources": "ALWAYS_UNPACKED BLOCK LARGEST_WHOLE LONGEST_LINE",
    "formats.spreadsheets": "MOST_CELLS",
    "cli.dna": "BATCH_BASES",
    "cli.output": "csv.writer",
    "cli.serving": "read_record_batches",
}


def _places(name):
    """Each (module or class, attribute) that the name stands for."""
    *path, attribute = name.split(".")
    modules = [import_module(f"gapkernel.{module}") for module, names in SEAMS.items() if name in names.split()]
    assert modules, f"{name} is not in the table of seams"
    return [(reduce(getattr, path, module), attribute) for module in modules]


def current(name):
    """A limit's value, or a step's function."""
    return getattr(*_places(name)[0])


class Call(NamedTuple):
    arguments: tuple
    result: Any
    thread: int


class Seams:
    """Changes to the package, which last as long as `patch`."""

    def __init__(self, patch):
        self._patch = patch

    def replace(self, name, value):
        for owner, attribute in _places(name):
            self._patch.setattr(owner, attribute, value)

    def set(self, **limits):
        for name, value in limits.items():
            self.replace(name, value)

    def wrap(self, name, wrapper):
        """Each call of the step becomes `wrapper(step, *arguments)`."""
        step = current(name)
        self.replace(name, lambda *arguments, **named: wrapper(step, *arguments, **named))

    def spy(self, name):
        """A list that receives a `Call` whenever the step returns."""
        calls = []

        def noting(step, *arguments, **named):
            result = step(*arguments, **named)
            calls.append(Call(arguments, result, threading.get_ident()))
            return result

        self.wrap(name, noting)
        return calls

    def forbid(self, *names):
        """The test fails if one of these steps runs."""
        for name in names:
            self.replace(name, partial(_forbidden, name))

    def small_tiles_on_a_pool(self, edge=16):
        """Cut bands of at most `edge` items, and run even a brief job on threads."""
        self.set(BRIEF=0, tile_edge=lambda engine: edge)

    def small_gpu_tiles(self, **hints):
        self.replace("CudaEngine.hints", Hints(least_items=512, most_items=16, **hints))

    def vectors(self, machine):
        """Emit the sweeps for the registers of "AVX2", "AVX512" or "NEON", whatever this machine has."""
        self.set(host=lambda: getattr(emitter, machine))

    def features_engine(self, kind):
        """Make the features engine of `Subsequence` the "dense" one or the "sparse" one."""
        engine = {"dense": DenseFeatures, "sparse": SharedSubsequences}[kind]
        self.set(_by_features=lambda direct: [engine(direct)])

    def sorted_windows(self, kind, items=2):
        """Make a DNA model on `rbf` answer by its "Index" or its "Slabs", in groups of so many items."""
        self.replace("Index.most_items", items)
        self.replace("Slabs.most_items", items)
        self.replace("DnaFolding._tile_seconds", 1.0)
        self.replace("Slabs.seconds", lambda *_: 0.0 if kind == "Slabs" else 1.0)
        self.replace("Index.seconds", lambda *_: 1e-9)

    def covering(self, size):
        """Make the window kernels compare by a covering whose keys have this size."""
        self.set(LEAST_PAIRS=0, LEAST_SIDE=0)
        self.replace("Covering.pair_seconds", lambda covering, *_: float(covering.size != size))


def _forbidden(name, *_, **__):
    pytest.fail(f"{name} was called")


@contextmanager
def opened():
    """`Seams` for part of a test, or for one example of a property."""
    with pytest.MonkeyPatch.context() as patch:
        yield Seams(patch)


@pytest.fixture
def seams(monkeypatch):
    return Seams(monkeypatch)


@pytest.fixture
def short_chunks(seams):
    """Chunks of 5 rows and periods of 12 columns, so that items of 90 cross many. It yields the calls that packed."""
    seams.set(TALLEST_CHUNK=5, LONGEST_PERIOD=12)
    program.cache_clear()
    yield seams.spy("pack_targets")
    program.cache_clear()


def same_on_any_threads(job):
    """The result of `job(n_jobs)`, which must have the same bits on one thread as with its parts shared among three."""
    submitted = []

    class Watched(Pool):
        def submit(self, *task):
            submitted.append(self)
            return super().submit(*task)

    one = job(1)
    with opened() as seams:
        seams.set(BRIEF=0, Pool=Watched)
        np.testing.assert_equal(job(3), one)
    assert any(pool.size > 1 and submitted.count(pool) > 1 for pool in submitted), "no work was shared"
    return one


def stripes(packings):
    """Whether the packs that these calls of `pack_targets` made were striped: a set of True and False."""
    return {bool(flag) for call in packings for flag in call.result.table["striped"]}


def raw_engine(kernel, X, Y=None, **options):
    """The engine that computes the kernel's values before any norms."""
    return kernel._raw_engine(*kernel._sides(X, Y), kernel._resolve(options))


def only_tile(engine):
    (tile,) = cut(engine).tiles()
    return tile


def pair_values(engine, i, j):
    return engine.pair_values(i, j, new_control()).floats()


def stop(tile, asked=True):
    """Ask the work on the tile to stop, as Ctrl-C does."""
    tile.control[STOP] = asked


def progress(tile):
    return tile.control[DONE]


def only_encoded(kernel, items):
    """The items as `prepare` gives them, but with nothing computed beyond their encoding."""
    return gk.Prepared(kernel, items, kernel._encoded(items, "X"))
