"""A stand-in for CuPy that runs the shipped .cu files through g++.

It is strict where a GPU would be silently wrong:

- Work is queued, and runs only when its stream is waited for. Until then, new memory holds NaN.
- Memory that is freed while another stream still has work on it is overwritten, as CuPy's pool may do.
- A kernel's arguments must have its parameters' exact types, and arrays of the host and of different GPUs never mix.
"""

import ctypes
import math
import operator
import sys
import threading
import weakref
from collections import deque
from functools import partial
from types import SimpleNamespace

import numpy as np

from tests.engines.cuda.compiling import build, in_turn
from tests.engines.cuda.errors import CompileException, CUDARuntimeError, OutOfMemoryError


class Device:
    def __init__(self, emulator, device):
        self.emulator, self.id = emulator, device

    def use(self):
        self.emulator.open_context(self.id)
        self.emulator.thread.device = self.id
        return self

    def __enter__(self):
        self.previous = self.emulator.thread.device
        return self.use()

    def __exit__(self, *error):
        Device(self.emulator, self.previous).use()

    def synchronize(self):
        with self:
            for stream in list(self.emulator.streams):
                if stream.device_id == self.id:
                    stream.drain()


class Stream:
    def __init__(self, emulator, non_blocking=False):
        self.emulator, self.device_id = emulator, emulator.thread.device
        self.queue, self._draining = deque(), threading.RLock()
        emulator.streams.append(self)

    def use(self):
        assert self.device_id == self.emulator.thread.device
        self.emulator.thread.streams[self.device_id] = self
        return self

    def synchronize(self):
        if sys._getframe(2).f_code.co_name != self.emulator.forgets_to_wait:  # the caller of `Device.wait`
            self.drain()

    def drain(self):
        with self._draining, np.errstate(all="ignore"):
            while self.queue:
                self.queue.popleft()[0]()


class ThreadState(threading.local):
    def __init__(self):
        self.device, self.streams, self.cublas_handles = 0, {}, set()


class Pinned(bytearray):
    """Page-locked memory of the host."""


class ndarray:
    """An array on a GPU. Like CuPy's, it does not turn into a NumPy array unasked."""

    __array_ufunc__ = None

    def __init__(self, values, emulator, base=None):
        self.values, self.emulator, self.base = values, emulator, base
        self.shape, self.dtype, self.strides, self.nbytes = values.shape, values.dtype, values.strides, values.nbytes
        self.device = Device(emulator, emulator.thread.device) if base is None else base.device
        self.allocation = emulator.allocate(self) if base is None else base.allocation

    def __array__(self, *arguments, **keywords):
        raise TypeError("an array on a GPU needs .get()")

    def __len__(self):
        return len(self.values)

    def __getitem__(self, index):
        index = index if isinstance(index, tuple) else (index,)
        if any(isinstance(part, ndarray) for part in index):
            return self.emulator.apply(lambda values, *index: values[index], self, *index)
        return ndarray(self.values[index], self.emulator, self)

    def __setitem__(self, index, values):
        index = index if isinstance(index, tuple) else (index,)
        self.emulator.enqueue(lambda own, values, *index: own.__setitem__(index, values), self, values, *index)

    def __iadd__(self, other):
        self.emulator.enqueue(operator.iadd, self, other)
        return self

    def __eq__(self, other):
        return self.emulator.apply(operator.eq, self, other)

    def __matmul__(self, other):
        assert self.dtype == other.dtype == np.float64, "CUPY_TF32 would make a float32 product inexact"
        return self.emulator.apply(operator.matmul, self, other)

    @property
    def T(self):
        return ndarray(self.values.T, self.emulator, self)

    def astype(self, dtype, order):
        return self.emulator.apply(lambda values: values.astype(dtype, order), self)

    def get(self, out=None):
        """As CuPy's does, this waits for the current stream and for no other."""
        out = np.empty(self.shape, self.dtype) if out is None else out
        assert (out.shape, out.dtype) == (self.shape, self.dtype) and out.flags.c_contiguous
        self.emulator.downloads.append(SimpleNamespace(nbytes=out.nbytes, pinned=isinstance(out.base, Pinned)))
        self.emulator.enqueue(partial(np.copyto, out), self)
        self.emulator.current_stream().drain()
        return out


class Kernel:
    num_regs = 255

    def __init__(self, emulator, code, name, options=()):
        self.emulator, self.name = emulator, name
        self.code, self.options = emulator.edit(code), (*options, *emulator.flags)

    def compile(self):
        self.library, self.parameters = build(self.code, self.name, self.options)

    def __call__(self, grid, block, args):
        assert all(type(size) is int for size in (*grid, *block)) and min(*grid, *block) > 0
        assert grid[0] < 2**31 and max(grid[1:], default=1) < 2**16 and block[0] <= 1024
        assert [f"{arg.dtype}{'*' * isinstance(arg, ndarray)}" for arg in args] == list(self.parameters.values())
        self.emulator.enqueue(partial(self._run, self.emulator.current_stream(), grid, block), *args)

    def _run(self, stream, grid, block, *values):
        args = dict(zip(self.parameters, values, strict=True))
        # A kernel gets an array's address alone. Only `finish` is told the strides of one.
        assert all(value.flags.c_contiguous or (self.name, name) == ("finish", "out") for name, value in args.items())
        cells = [np.array(v.ctypes.data, np.uintp) if isinstance(v, np.ndarray) else np.array(v) for v in values]
        addresses = (ctypes.c_void_p * len(cells))(*(cell.ctypes.data for cell in cells))
        launch = SimpleNamespace(name=self.name, options=self.options, grid=grid, args=args)
        launch.device, launch.stream = stream.device_id, stream
        if self.name != "finish":
            self.emulator.on_launch(launch)
        shape = *(*grid, 1)[:2], *block
        arrays = [value for value in values if isinstance(value, np.ndarray)]
        self.emulator.run(lambda *span: self.library.launch(*shape, *span, addresses), math.prod(shape), arrays)


def poisoned(values):
    values[...] = np.nan if values.dtype.kind == "f" else 0  # an index must stay inside its array
    return values


class Emulator:
    """Put one in `sys.modules["cupy"]`. `free` is in bytes, and `edit` changes the source before it is compiled.

    `on_launch` is called as each kernel of an engine starts to run. `forgets_to_wait` may name a function, whose calls
    of `Device.wait` then do nothing.
    """

    ndarray = ndarray

    def __init__(self, devices=1, processors=1, memory=2**30, free=np.inf, slowdown=2, major=9, edit=str, flags=()):
        self.free, self.edit, self.flags, self.run = free, edit, flags, in_turn
        self.on_launch, self.forgets_to_wait = lambda launch: None, None
        self.refusals, self.cublas_handles, self.contexts, self.streams, self.downloads = 0, 0, set(), [], []
        self.thread, self._null_streams, self._lock = ThreadState(), {}, threading.RLock()
        runtime = SimpleNamespace(
            CUDARuntimeError=CUDARuntimeError,
            driverGetVersion=lambda: 13000,
            getDeviceCount=lambda: devices,
            getDeviceProperties=lambda device: {"totalGlobalMem": memory, "major": major, "minor": 0},
            deviceGetAttribute=lambda attrib, device: {16: processors, 87: slowdown}[attrib],
            cudaDevAttrMultiProcessorCount=16,
            cudaDevAttrSingleToDoublePrecisionPerfRatio=87,
        )
        self.RawKernel, self.cublas = partial(Kernel, self), SimpleNamespace(gemm=self._gemm)
        self.cuda = SimpleNamespace(
            Device=partial(Device, self),
            Stream=partial(Stream, self),
            get_current_stream=self.current_stream,
            alloc_pinned_memory=lambda size: Pinned(b"\xff" * size),
            runtime=runtime,
            compiler=SimpleNamespace(CompileException=CompileException),
            nvrtc=SimpleNamespace(getSupportedArchs=lambda: (75, 90, 120)),
        )

    def asarray(self, a):
        return self.apply(np.array(a, order="K").view)

    def zeros(self, shape, dtype):
        return self.apply(partial(np.zeros, shape, dtype))

    def empty(self, shape, dtype):
        return ndarray(poisoned(np.empty(shape, dtype)), self)

    def where(self, condition, x, y):
        return self.apply(np.where, condition, x, y)

    def _gemm(self, transa, transb, a, b, out, beta):
        """As cuBLAS may, this adds the terms one after another."""
        assert (transa, transb, beta) == ("T", "N", 1) and a.dtype == b.dtype == out.dtype
        assert a.values.flags.c_contiguous and b.values.flags.c_contiguous and out.shape == (a.shape[1], b.shape[1])
        with self._lock:
            self.cublas_handles += self.thread.device not in self.thread.cublas_handles
            self.thread.cublas_handles.add(self.thread.device)
        self.enqueue(lambda a, b, out: np.add(out, np.cumsum(a[:, :, None] * b[:, None], axis=0)[-1], out), a, b, out)

    def current_stream(self):
        device = self.thread.device
        with self._lock:
            if device not in self._null_streams:
                self._null_streams[device] = Stream(self)
        return self.thread.streams.get(device, self._null_streams[device])

    def open_context(self, device):
        if device not in self.contexts and not self.free:
            raise CUDARuntimeError(2)  # cudaErrorMemoryAllocation, which is no MemoryError
        self.contexts.add(device)

    def enqueue(self, function, *operands):
        """Queue a call on the operands' contents. As on a GPU, that does not keep their memory allocated."""
        allocations = [operand.allocation for operand in operands if isinstance(operand, ndarray)]
        self.current_stream().queue.append((partial(function, *map(self._contents, operands)), allocations))

    def apply(self, function, *operands):
        """Queue a call whose result is a new array."""
        with np.errstate(all="ignore"):
            result = ndarray(poisoned(np.empty_like(function(*map(self._contents, operands)))), self)
        self.enqueue(lambda out, *values: np.copyto(out, function(*values)), result, *operands)
        return result

    def _contents(self, operand):
        assert not isinstance(operand, np.ndarray), "an array of the host was used on a GPU"
        if not isinstance(operand, ndarray):
            return operand
        assert operand.device.id == self.thread.device, "an array of another GPU was used"
        return operand.values

    def allocate(self, array):
        self.open_context(self.thread.device)
        with self._lock:
            if array.nbytes > self.free:
                self.refusals += 1
                raise OutOfMemoryError(array.nbytes, 0)
            self.free -= array.nbytes
        allocation = object()
        weakref.finalize(array, self._release, allocation, array.values, self.current_stream())
        return allocation

    def _release(self, allocation, values, own_stream):
        with self._lock:
            self.free += values.nbytes
        others = (stream for stream in self.streams if stream is not own_stream)
        if any(allocation in used for stream in others for _, used in stream.queue.copy()):
            poisoned(values)
