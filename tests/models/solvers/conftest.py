import pytest

from gapkernel.models.solvers import svm


@pytest.fixture(autouse=True)
def each_route_has_its_own_method(monkeypatch):
    """The tests' corpus is so small that SMO would solve it on every route, and would soon take over from products."""
    monkeypatch.setattr(svm, "BRIEF_SECONDS", 0)
    monkeypatch.setattr(svm, "STEP_SECONDS", 0)
    monkeypatch.setattr(svm, "STEP_ITEM_SECONDS", 1e-9)
