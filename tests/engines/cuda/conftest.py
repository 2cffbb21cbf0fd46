import shutil
import sys

import pytest

from gapkernel.backends.cuda import devices
from gapkernel.core.threads import Pool
from gapkernel.engines.subsequence.choices import fault


@pytest.fixture
def install(monkeypatch):
    """A function that puts a module in CuPy's place, as if the process had just begun."""

    def install(module):
        monkeypatch.setitem(sys.modules, "cupy", module)
        devices._survey.cache_clear()
        return module

    pools = []  # a GPU's threads would last as long as the process
    monkeypatch.setattr(devices, "Pool", lambda *arguments: pools.append(Pool(*arguments)) or pools[-1])
    yield install
    for pool in pools:
        pool.close()
    devices._survey.cache_clear()


@pytest.fixture
def emulate(install):
    """A function that installs emulated GPUs. They have had their self-test, and note each later launch and copy."""
    from tests.engines.cuda.emulator import Emulator

    if not shutil.which("g++"):
        pytest.skip("emulating a GPU needs g++")

    def emulate(self_tested=True, **machine):
        cupy = install(Emulator(**machine))
        for device in devices.named_devices("cuda") if self_tested else []:
            assert [fault(device, engine) for engine in ("dp", "features")] == [None, None]
        cupy.launches, cupy.downloads = [], []
        cupy.on_launch = cupy.launches.append
        return cupy

    return emulate


@pytest.fixture
def cupy(emulate):
    return emulate()


@pytest.fixture(params=["emulated", "real_gpu"])
def gpu(request):
    """CuPy with a GPU behind it: the emulator, and then the real thing if this machine has one."""
    if request.param == "emulated":
        return request.getfixturevalue("cupy")
    try:
        devices.named_devices("cuda")
    except devices.CudaError as error:
        pytest.skip(str(error))
    return sys.modules["cupy"]
