import gc
import signal

import pytest
from hypothesis import HealthCheck, settings

from tests.seams import seams, short_chunks  # noqa: F401  (these are fixtures)

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it, and some tests send it

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=25, suppress_health_check=list(HealthCheck)
)
settings.register_profile("long", parent=settings.get_profile("seeded"), derandomize=False, max_examples=500)
settings.load_profile("seeded")

gc.set_threshold(50_000)  # Numba and Hypothesis make many objects, among which the collector finds little


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Importing makes many objects and little garbage."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.hookimpl(trylast=True)
def pytest_runtest_teardown():
    """What outlives a test is libraries and compiled code. Searching it for garbage again and again is slow."""
    gc.collect()
    gc.freeze()
