import pytest

from gapkernel.models.solvers import decomposition


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    """The tests' corpus takes several blocks, as a large one would."""
    monkeypatch.setattr(decomposition, "LARGEST_BLOCK", 64)
