"""The engine that multiplies the features which items share: substrings, gapped k-mers, or subsequences.

`growth` finds them, as slabs of sparse rows, and `sparse_rows` multiplies each slab. If the slabs of the whole matrix
fit in memory they are grown once, on all threads. Otherwise each tile grows those of its own items, and drops each slab
as soon as it has added it. Long repeats can make growing quadratic, so a tile that takes too many steps gives up, and
goes to the kernel's direct engine.
"""

from __future__ import annotations

import math
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gapkernel.backends.costs import COSTS
from gapkernel.backends.growth import (
    BUCKETS,
    MOST_POSITIONS,
    PLACE_BYTES,
    SMALLER,
    TEXT_BYTES,
    UNBOUNDED,
    Budget,
    Features,
    Growth,
    OverBudgetError,
    Side,
    Slab,
    Task,
)
from gapkernel.backends.planner import AUTO_BYTES
from gapkernel.backends.sparse_rows import SCRATCH_BYTES, sparse_product
from gapkernel.core.engine import Engine, Hints
from gapkernel.core.threads import Progress, run_each
from gapkernel.core.tile import DONE, STOP, Band, Tile, in_halves
from gapkernel.encoding.sequences import Sequences
from gapkernel.numerics.wide import Wide

# An entry in its row and in a band's postings. It is at most this for counts, and twice this for other numbers.
ENTRY_BYTES = 40
FOUND_BYTES = 24  # an entry of the slab that is being grown
ITEM_BYTES = 96  # of a running task
SLAB_ROW = 192  # the entries of an item in one slab, with which a band's postings stay in the cache
LEAST_SLAB = 2**17  # entries; a smaller slab would spend much of its time in Python
KEPT_SHARE = 0.7  # of the memory, for the whole matrix's slabs; the rest is for the tiles
MOST_TASKS = 128
MOST_ITEM_STEPS = 2**34  # some minutes
BAND = 512  # items. A row seeks each of its features once in each band, so a large job gets bands of twice this
STREAMING_BAND = 2048  # a tile that grows its own features needs more pairs to repay that
SAMPLE = 4096  # positions whose substrings are compared, to tell how much items share
MEASURED, DEEPEST = 8, 48  # the lengths whose chance of a match is measured, and those that an estimate counts
NEAR_COPIES = 0.01  # the share of items that are taken to have a near copy, with which they share nearly everything


class Estimate(NamedTuple):
    steps: float  # to grow all the features once
    entries: float
    pair_seconds: float


class SharedFeatures(Engine[Sequences]):
    """`direct` is another engine for the same matrix, which also gives the self-values."""

    window, strands = 1, 1  # a feature starts only where this many symbols are left, on each of so many strands
    in_range = True  # whether plain floats hold the features. If not, every tile goes to `direct`

    def __init__(self, direct: Any, features: Features) -> None:
        super().__init__(direct.rows, direct.columns, direct.options)
        self.direct = self.norms_from = direct
        self.features, self.exponent = features, features.families[0][1].exponent
        self.slabs: list[Slab] | None = None
        self.own: np.ndarray | None = None  # with the slabs of a symmetric matrix without gaps, its diagonal
        self.sides = [self.rows] if self.symmetric else [self.rows, self.columns]
        self.estimate, self.items = self._estimate(), sum(map(len, self.sides))
        self.positions = self.strands * sum(side.total for side in self.sides) + self.items
        # A task should make about one slab. Where few steps find an entry, it should take as long as one that does.
        work = max(self.estimate.entries, self.estimate.steps / 8)
        self.tasks = min(int(work / max(SLAB_ROW * self.items, LEAST_SLAB)) + 1, MOST_TASKS)
        self._share_out_memory()

    def _share_out_memory(self) -> None:
        """Decide whether to keep the `whole` matrix's slabs in `kept_room`, and give each tile a `room` to grow in."""
        limit, direct = self.options.max_memory, self.direct.hints
        memory = (limit or AUTO_BYTES) - direct.shared_bytes - direct.scratch_bytes - SCRATCH_BYTES
        self.entry_bytes = ENTRY_BYTES * (2 if limit and self.features.gapped else 1)
        commonest = math.sqrt(match_chances(self.columns)[0])  # no symbol has a larger share of the positions
        growing = self._bytes(self.positions, self.items, commonest, max(commonest, 1.5 / self.tasks))
        kept = max(self.entry_bytes * self.estimate.entries, 1.5 * growing)
        self.whole = kept <= KEPT_SHARE * memory and self.positions <= MOST_POSITIONS
        self.kept_room = min(KEPT_SHARE * memory, 3 * kept + 2**16) if limit else memory  # the estimate may be low

        # A tile needs its room only if it grows its own features, but it must then hold any one pair.
        pair = self._bytes(self.strands * (self.rows.longest + self.columns.longest) + 2, 2, 1.0)
        room = min(memory / (4 if limit and not self.whole else 12), self._bytes(self.positions, self.items, 1.0))
        self.room = max(room, pair, 2**13)
        self.tile_slab = int(min(self.room / 2 / (FOUND_BYTES + 2 * ENTRY_BYTES), SLAB_ROW * STREAMING_BAND))
        large = min(map(len, self.sides)) >= 8 * BAND and self.estimate.pair_seconds > 2 * COSTS.shared_pair
        band = STREAMING_BAND if not self.whole else 2 * BAND if large else BAND
        held = self.kept_room if limit else kept + FOUND_BYTES * self._slab_entries
        self.hints = Hints(
            "features",
            least_items=band,
            most_items=band,
            definite=direct.definite,
            shared_bytes=direct.shared_bytes + int(held * self.whole),
            scratch_bytes=direct.scratch_bytes + SCRATCH_BYTES + int(1.5 * self.room),
        )
        # `growths` is how often each item is grown. A tile that grows its own features is cut into pieces that fit its
        # room, of about `edge` items a side, and an item is grown again for each piece that it is in.
        fitting = (self.items + 1) * self.room / (2 * growing + 1)
        edge = max(min(band, fitting, math.sqrt((limit or math.inf) / 128)), 1)
        rows, columns = (max(len(side) / edge, 1) for side in (self.rows, self.columns))
        self.growths = 1 if self.whole else rows if self.symmetric else 2 / (1 / rows + 1 / columns)

    def side(self, items: Sequences) -> Side:
        """Some of the rows or columns, as `growth` reads them."""
        return Side(items.translated(self.columns))

    @property
    def fits(self) -> bool:
        """Whether a pair can be grown at all: with places that 32 bits can number, and in reasonable time."""
        brief = self.estimate.steps <= MOST_ITEM_STEPS * self.items
        return brief and self.room <= PLACE_BYTES * MOST_POSITIONS

    @property
    def seconds(self) -> float:
        if not self.in_range:
            return self.direct.seconds + COSTS.shared_start
        growing = self.growths * self._growth_seconds
        return COSTS.shared_start + growing + self.pairs * (self.estimate.pair_seconds + COSTS.shared_pair)

    def ready(self) -> None:
        if self.whole and self.in_range and self.slabs is None:
            with suppress(OverBudgetError):
                self._grow_all()
        self.whole = self.slabs is not None
        if not self.whole:
            self.direct.ready()

    def block(self, tile: Tile) -> np.ndarray:
        if not self.in_range:
            return self.direct.block(tile)
        try:
            values = self._streamed(tile) if self.slabs is None else self._kept(tile, self.slabs)
        except OverBudgetError:
            return self.direct.block(tile)
        block = tile.scale(values, self.exponent)
        if self.symmetric and not (tile.diagonal and tile.skip_diagonal):
            self._fill_diagonal(tile, block)
        return block

    @property
    def _slab_entries(self) -> int:
        """The room for the entries of one slab of the whole matrix, while it is grown."""
        expected = max(self.estimate.entries, self.positions / 4) / self.tasks + 2 * self.items
        return int(2 * min(expected, max(SLAB_ROW * self.items, LEAST_SLAB)))

    def _grow_all(self) -> None:
        """Keep the slabs of the whole matrix, unless they outgrow their memory or their steps."""
        growth, items = Growth(self.features, list(map(self.side, self.sides)), self.tasks), self.items
        size = self._slab_entries
        # No band has postings until the tasks end, so they can borrow the two thirds of the room that are for those.
        each = growth.task_bytes + ITEM_BYTES * items + FOUND_BYTES * size
        fitting = (2 / 3 * self.kept_room + self.room - TEXT_BYTES * self.positions) // max(each, 1)
        if fitting < 1:
            raise OverBudgetError
        budget = Budget(self._most_steps(1, 1), self.kept_room / self.entry_bytes)
        threads, slabs, own = int(min(self.options.threads, fitting)), list[Slab](), np.zeros(items)

        def grow(task: Task, control: np.ndarray) -> tuple[list[Slab], np.ndarray]:
            part = np.zeros(items)
            return list(growth.slabs(task, size, part, budget, control)), part

        def collect(grown: tuple[list[Slab], np.ndarray]) -> None:
            slabs.extend(grown[0])
            np.add(own, grown[1], out=own)

        progress = Progress(False if self.options.progress is False else None, "features")
        run_each(grow, growth.tasks, collect, threads=threads, seconds=self._growth_seconds, progress=progress)
        self.slabs, self.own = slabs, own if self.symmetric and not self.features.gapped else None

    def _kept(self, tile: Tile, slabs: list[Slab]) -> np.ndarray:
        """The tile's raw values. Tiles that run together start at different slabs, or they would wait for postings."""
        values = np.zeros((len(tile.rows), len(tile.columns)))
        first = (int(tile.rows.indices[0]) + 3 * int(tile.columns.indices[0])) % max(len(slabs), 1)
        for done, slab in enumerate(slabs[first:] + slabs[:first]):
            self._add(slab, tile, values)
            tile.control[DONE] = done / len(slabs)
        return values

    def _streamed(self, tile: Tile) -> np.ndarray:
        """The same from the features that its own items share. It is halved until their growth fits the room."""
        pairs = len(tile.rows) * len(tile.columns)
        budget = Budget(self._most_steps(pairs / max(self.pairs, pairs), self.growths))

        def grown(piece: Tile) -> np.ndarray:
            if piece.control[STOP]:
                return np.zeros((len(piece.rows), len(piece.columns)))
            if (growth := self._growth_of(piece)) is None:
                rows, columns = self.rows.sizes[piece.rows.indices], self.columns.sizes[piece.columns.indices]
                return in_halves(grown, piece, by_rows=(rows + 1).sum() > (columns + 1).sum())
            values = np.zeros((len(piece.rows), len(piece.columns)))
            renumbered = replace(piece, rows=Band(np.arange(len(values))), columns=Band(np.arange(values.shape[1])))
            for task in growth.tasks:
                for slab in growth.slabs(task, self.tile_slab, np.zeros(len(growth.text.ends)), budget, piece.control):
                    self._add(slab, renumbered, values)
            piece.control[DONE] += values.size / pairs
            return values

        return grown(tile)

    def _growth_of(self, piece: Tile) -> Growth | None:
        """The growth of a tile's items, or None if it does not fit the room. A single pair always does."""
        chosen = [(self.rows, piece.rows.indices), (self.columns, piece.columns.indices)][: 1 if piece.diagonal else 2]
        items, single = sum(len(indices) for _, indices in chosen), len(piece.rows) == 1 == len(piece.columns)
        positions = items + self.strands * sum(int(side.sizes[indices].sum()) for side, indices in chosen)
        if not single and self._bytes(positions, items, 0.0, 0.2) > self.room:  # even if its tasks are small
            return None
        tasks = min(math.ceil(self.estimate.entries * positions / self.positions / self.tile_slab), MOST_TASKS)
        growth = Growth(self.features, [self.side(side.take(indices)) for side, indices in chosen], max(tasks, 1))
        needed = growth.task_bytes + TEXT_BYTES * positions + ITEM_BYTES * items
        return growth if single or needed <= self.room else None

    def _add(self, slab: Slab, tile: Tile, values: np.ndarray) -> None:
        if not tile.control[STOP]:
            sparse_product(slab.rows, slab.columns, tile, self.features.repeats == SMALLER, values)

    def _fill_diagonal(self, tile: Tile, block: np.ndarray) -> None:
        """The slabs leave out the features that only one item has, so its value with itself comes from elsewhere."""
        (i,) = np.nonzero(np.isin(tile.rows.indices, tile.columns.indices))
        if len(i):
            items = tile.rows.indices[i]
            if self.own is None:
                own = self.direct.self_values(self.rows, Band(items), tile.control)
            else:
                own = Wide.of(self.own[items], self.exponent)
            k, j = np.nonzero(items[:, None] == tile.columns.indices)
            block[i[k], j] = (own[k] * tile.row_scale[i[k]] * tile.column_scale[j]).floats()

    def _bytes(self, positions: float, items: int, commonest: float, largest: float = 1.0) -> float:
        """The memory to grow some items, given the shares of their commonest symbol and of their largest task."""
        places = self.features.most_places(min(largest, 1) * positions, commonest * positions, positions)
        return self.features.place_bytes * places + TEXT_BYTES * positions + ITEM_BYTES * items

    def _most_steps(self, share: float, growths: float) -> float:
        """The steps for this share of the matrix: those that take the direct engine's time, or 8 times the plan."""
        return share * max(self.direct.seconds / COSTS.shared_step, 8 * growths * self.estimate.steps) + 2**20

    @property
    def _growth_seconds(self) -> float:
        patterns = sum(len(rows) for rows, _ in self.features.families)
        fixed = self.positions * COSTS.shared_position + patterns * COSTS.shared_pattern
        return fixed + self.estimate.steps * COSTS.shared_step + self.estimate.entries * COSTS.shared_entry

    def _estimate(self) -> Estimate:
        """Sums over the lengths, from the chance that two places have the same feature of each length."""
        steps = entries = seconds = 0.0
        for patterns, term in self.features.families:
            lengths = np.arange(1, min(len(term.weights), DEEPEST + 1))
            places = [self._places(side, lengths, term.shortest) for side in self.sides]
            chance = match_chances(self.columns)[: len(lengths)]
            if self.features.gapped:  # symbols far apart are as good as independent
                spread = (places[-1] * len(self.columns) / max(self.columns.total, 1)).clip(1)
                chance = chance[0] ** lengths + chance / spread**1.25
            # What counts as one feature: a length with a weight, unless its places all go on alike to the next one.
            counted = (term.weights[lengths] != 0) * 1.0
            if not self.features.gapped:
                counted[:-1] *= 1 - counted[1:] * chance[1:] / chance[:-1]
            # Without gaps, symbols before the shortest length are read several in a pass, at a fifth of a step each.
            stride = 1 if self.features.gapped else max(math.log(BUCKETS, max(len(self.columns.tokens), 2)) // 1, 1)
            effort = np.where(lengths <= term.shortest, (4 + stride) / 5 / stride, 1)
            # Where a few symbols are far commoner than the rest, so are a few features, and they make most matches.
            typical = chance / max(len(self.columns.tokens) * match_chances(self.columns)[0], 1) ** (lengths / 4)
            # An item's distinct features follow if its places are drawn from so many equally likely ones.
            kinds = 1 / np.sqrt(typical * chance)
            distinct = [-np.expm1(-each / kinds) * kinds for each in places]
            for side, each, own, other, others in zip(
                self.sides, places, distinct, places[::-1], self.sides[::-1], strict=True
            ):
                # A place expects so many `matches` in the other items, and is grown further only if it is `shared`.
                matches = other * (len(others) - self.symmetric) * typical
                shared = np.maximum(matches / (1 + matches), NEAR_COPIES * self.features.gapped)
                steps += len(patterns) * len(side) * (each * effort) @ np.append(1, shared)[:-1]
                entries += len(patterns) * len(side) * (own * shared) @ counted
                if side is self.rows:
                    terms = np.minimum(distinct[-1] * chance * COSTS.shared_sparse_term, COSTS.shared_dense_term)
                    lookups = shared * COSTS.shared_lookup / min(len(self.columns) + 1, BAND)
                    seconds += len(patterns) * (own * (terms + lookups)) @ counted
        return Estimate(float(steps), float(entries), float(seconds))

    def _places(self, items: Sequences, lengths: np.ndarray, shortest: int) -> np.ndarray:
        """For each length, the places that an average item has if none is dropped."""
        sizes, counts = np.unique(items.sizes, return_counts=True) if len(items) > BAND else (items.sizes, 1)
        n, gaps = lengths[:, None], self.features.max_gaps
        places = self.strands * (sizes + 1.0 - np.maximum(n, self.window)).clip(0)
        if gaps:
            with np.errstate(over="ignore"):
                # No more than the ways to choose n positions and leave room for the shortest feature.
                ways = (np.where(n <= shortest, sizes - shortest + n, sizes - n + 1).clip(0) / n).cumprod(axis=0)
                # Each further symbol multiplies the places by its choices of gaps, or of the symbols that an item has.
                symbols = 1 / (1 / sizes.clip(1) + math.sqrt(match_chances(items)[0] / (len(items.tokens) or 1)))
                longer = np.tile(symbols, n.shape) if gaps == UNBOUNDED else (n + gaps) / n
                places = np.fmin(ways, places * (longer.cumprod(axis=0) / longer))
        return (places * counts).sum(axis=1) / max(len(items), 1)


def match_chances(items: Sequences) -> np.ndarray:
    """At index n − 1, the chance that two positions of the items start with the same n symbols.

    It is measured on a sample while that has enough matches, and is then taken to fall as it did last.
    """

    def measure() -> np.ndarray:
        if (count := min(items.total, SAMPLE, 128 + items.total // 32)) < 2:
            return np.ones(DEEPEST)
        ranks, ahead = np.arange(count), np.arange(MEASURED)[:, None]
        jitter = ranks**2 * 7919 % (items.total // count)  # or items of one size would be sampled at the same offsets
        symbols = items.codes.take(ranks * items.total // count + jitter + ahead, mode="wrap")
        hashes = np.sort((symbols * 1_000_003**ahead).cumsum(axis=0))  # of the first n symbols, modulo 2^64
        firsts = np.maximum.accumulate((hashes[:, 1:] != hashes[:, :-1]) * ranks[1:], axis=1)
        matches = (ranks[1:] - firsts).sum(axis=1)  # each hash matches the equal ones before it
        chances = np.append(1, (2 * matches[: max(np.count_nonzero(matches >= 16), 1)] + 1) / count**2)
        later = chances[-1] * (chances[-1] / chances[-2]) ** np.arange(1, DEEPEST + 1)
        return np.append(chances[1:], later)[:DEEPEST].clip(1e-30)

    return items.memo("match chances", measure)
