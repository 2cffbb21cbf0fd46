import pytest


@pytest.fixture(autouse=True)
def each_route_has_its_own_method(seams):
    """The tests' corpus is so small that SMO would solve it on every route, and would soon take over from products."""
    seams.set(BRIEF_SECONDS=0, STEP_SECONDS=0, STEP_ITEM_SECONDS=1e-9)
