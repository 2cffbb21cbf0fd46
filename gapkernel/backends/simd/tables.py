"""Tables of numbers in emitted code, and loops over them, whether registers hold them or memory does."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from gapkernel.backends.simd.arithmetic import Arithmetic, Number
from gapkernel.backends.simd.emitter import Emitter, Value

Count = Any  # a Python int if it is compiled in, else an int64 value


def each(emit: Emitter, count: Count) -> Iterator[Count]:
    """Emit the body of a `for` once for each index if the count is compiled in, and else once, inside a loop."""
    if isinstance(count, int):
        yield from range(count)
    else:
        with emit.loop(count) as index:
            yield index


class Table:
    """Numbers by [level, column], in registers or, given `memory`, there."""

    def __init__(self, math: Arithmetic, columns: int, memory: Value | None = None) -> None:
        self.math, self.emit, self.columns, self.memory = math, math.emit, columns, memory
        self.variables: dict[tuple[int, int], list[Value]] = {}

    def __getitem__(self, place: tuple[Count, int]) -> Number:
        if self.memory is None:
            return tuple(map(self.emit.builder.load, self.variables[place]))
        return self.math.load(self._pointer(*place), self.emit.lanes)

    def __setitem__(self, place: tuple[Count, int], number: Number) -> None:
        if self.memory is not None:
            self.math.store(number, self._pointer(*place), self.emit.lanes)
        elif place in self.variables:
            for part, variable in zip(number, self.variables[place], strict=True):
                self.emit.builder.store(part, variable)
        else:
            self.variables[place] = [self.emit.variable(part) for part in number]

    def places(self, levels: Count) -> Iterator[tuple[Count, int]]:
        for level in each(self.emit, levels):
            for column in range(self.columns):
                yield level, column

    def clear(self, levels: Count) -> None:
        for place in self.places(levels):
            self[place] = self.math.zero

    def _pointer(self, level: Count, column: int) -> Value:
        slot = self.emit.index((level, self.columns), column)
        return self.emit.at(self.memory, (slot, self.math.parts * self.emit.lanes))
