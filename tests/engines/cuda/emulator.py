"""A stand-in for CuPy that runs the shipped .cu files through g++.

It is strict where a GPU would be silently wrong: a kernel's arguments must have its parameters' exact types, arrays of
the host and of different devices never mix, and new memory holds NaN.
"""

import ctypes
import math
import operator
import subprocess
import tempfile
import threading
import weakref
from functools import cache
from itertools import count, takewhile
from pathlib import Path
from types import SimpleNamespace

import numpy as np

HEADER = Path(__file__).with_name("emulation.h")
_current = threading.local()


class CompileException(Exception):
    pass


class CUDARuntimeError(RuntimeError):
    def __init__(self, status):
        super().__init__(f"status {status}")
        self.status = status


@cache
def build(code, name, options):
    with tempfile.TemporaryDirectory() as folder:
        command = ["g++", "-O0", "-shared", "-fPIC", "-ffp-contract=off", "-include", HEADER, "-o", f"{folder}/k.so"]
        command += [option for option in options if option != "--fmad=false"] + ["-xc++", "-"]
        done = subprocess.run(command, input=f"{code}\nEXPORT({name})", text=True, capture_output=True)
        if done.returncode:
            raise CompileException(done.stderr)
        library = ctypes.CDLL(f"{folder}/k.so")
    library.parameter.restype = ctypes.c_char_p
    return library, [name.decode() for name in takewhile(bool, map(library.parameter, count()))]


class Current:
    """A device or a stream: `with` makes it the thread's current one."""

    def __enter__(self):
        vars(_current).setdefault(type(self), []).append(self)
        return self

    def __exit__(self, *error):
        vars(_current)[type(self)].pop()

    @classmethod
    def current(cls):
        return (vars(_current).get(cls) or [cls()])[-1]

    def synchronize(self):
        pass


class Device(Current):
    def __init__(self, device=0):
        self.id = device


class Stream(Current):
    def __init__(self, non_blocking=False):
        self.device_id = Device.current().id


class ndarray:
    """An array on a device. Like CuPy's, it does not turn into a NumPy array unasked."""

    __array_ufunc__ = None

    def __init__(self, values, emulator, base=None):
        self.values, self.emulator, self.base = values, emulator, base
        self.shape, self.dtype, self.device = values.shape, values.dtype, Device.current()
        if base is None:
            emulator.allocate(self)

    def __array__(self, *arguments, **keywords):
        raise TypeError("an array on a device needs .get()")

    def __len__(self):
        return len(self.values)

    def __getitem__(self, index):
        return ndarray(self.values[unwrapped(index)], self.emulator, self)

    def __setitem__(self, index, values):
        with np.errstate(over="ignore"):
            unwrapped(self)[unwrapped(index)] = unwrapped(values)

    def __iadd__(self, other):
        unwrapped(self)[...] += unwrapped(other)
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

    def get(self):
        return self.values.copy()


def unwrapped(value):
    if isinstance(value, tuple):
        return tuple(map(unwrapped, value))
    assert not isinstance(value, np.ndarray), "an array of the host was used on a device"
    if not isinstance(value, ndarray):
        return value
    assert value.device.id == Device.current().id, "an array of another device was used"
    return value.values


def gemm(transa, transb, a, b, out, beta):
    """As cuBLAS may, this adds the terms one after another."""
    a, b, values = unwrapped((a, b, out))
    assert (transa, transb, beta) == ("T", "N", 1) and a.dtype == b.dtype == values.dtype
    assert a.flags.c_contiguous and b.flags.c_contiguous and values.shape == (a.shape[1], b.shape[1])
    values += np.cumsum(a[:, :, None] * b[:, None, :], axis=0)[-1]


class Kernel:
    num_regs = 255

    def __init__(self, emulator, code, name, options):
        self.emulator, self.key = emulator, (emulator.edit(code), name, (*options, *emulator.flags))

    def compile(self):
        self.library, self.parameters = build(*self.key)

    def __call__(self, grid, block, args):
        assert all(type(size) is int for size in (*grid, *block)) and min(*grid, *block) > 0
        assert grid[0] < 2**31 and max(grid[1:], default=1) < 2**16 and block[0] <= 1024
        assert Stream.current().device_id == Device.current().id
        assert [f"{arg.dtype}{'*' * isinstance(arg, ndarray)}" for arg in args] == self.parameters
        values = unwrapped(args)
        assert all(value.flags.c_contiguous for value in values)
        cells = [np.array(v.ctypes.data, np.uintp) if isinstance(v, np.ndarray) else np.array(v) for v in values]
        addresses = (ctypes.c_void_p * len(cells))(*(cell.ctypes.data for cell in cells))
        launch = SimpleNamespace(device=Device.current().id, stream=Stream.current(), grid=grid, args=values)
        launch.name, launch.options = self.key[1:]
        self.emulator.on_launch(launch)
        shape = *(*grid, 1)[:2], *block
        arrays = [value for value in values if isinstance(value, np.ndarray)]
        self.emulator.run(lambda *span: self.library.launch(*shape, *span, addresses), math.prod(shape), arrays)


def in_turn(run, threads, arrays):
    run(0, threads)


def in_isolation(run, threads, arrays):
    """Running in turn hides races. Here no thread sees what another writes, and no two may write to one place."""
    memories = [array.reshape(-1).view(f"u{array.itemsize}") for array in arrays]
    before, after = ([memory.copy() for memory in memories] for _ in range(2))
    for thread in range(threads):
        run(thread, thread + 1)
        for memory, old, new in zip(memories, before, after, strict=True):
            written = memory != old
            assert (new[written] == old[written]).all(), "two threads wrote to one place"
            new[written], memory[:] = memory[written], old
    for memory, new in zip(memories, after, strict=True):
        memory[:] = new


class Emulator:
    """Put one in `sys.modules["cupy"]`. `free` is in bytes, and `edit` changes the source before it is compiled."""

    ndarray = ndarray

    def __init__(self, devices=1, processors=1, memory=2**30, free=np.inf, slowdown=2, edit=str, flags=()):
        self.free, self.edit, self.flags, self.run = free, edit, flags, in_turn
        self.on_launch, self.refusals, self._lock = lambda launch: None, 0, threading.RLock()
        runtime = SimpleNamespace(
            CUDARuntimeError=CUDARuntimeError,
            driverGetVersion=lambda: 13000,
            getDeviceCount=lambda: devices,
            getDeviceProperties=lambda device: {"totalGlobalMem": memory},
            deviceGetAttribute=lambda attrib, device: {16: processors, 87: slowdown}[attrib],
            cudaDevAttrMultiProcessorCount=16,
            cudaDevAttrSingleToDoublePrecisionPerfRatio=87,
        )
        self.cublas = SimpleNamespace(gemm=gemm)
        compiler = SimpleNamespace(CompileException=CompileException)
        self.cuda = SimpleNamespace(
            Device=Device, Stream=Stream, get_current_stream=Stream.current, runtime=runtime, compiler=compiler
        )

    def RawKernel(self, code, name, options=()):
        return Kernel(self, code, name, options)

    def asarray(self, a):
        return ndarray(np.array(a), self)

    def zeros(self, shape, dtype):
        return ndarray(np.zeros(shape, dtype), self)

    def empty(self, shape, dtype):
        return ndarray(np.full(shape, np.nan, dtype), self)

    def where(self, condition, x, y):
        return self.apply(np.where, condition, x, y)

    def apply(self, function, *operands):
        return ndarray(function(*unwrapped(operands)), self)

    def allocate(self, array):
        with self._lock:
            if array.values.nbytes > self.free:
                self.refusals += 1
                raise MemoryError
            self.free -= array.values.nbytes
        weakref.finalize(array, self._release, array.values.nbytes)

    def _release(self, size):
        with self._lock:
            self.free += size
