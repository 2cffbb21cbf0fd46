import numpy as np
import pytest

from gapkernel.tiles.sinks import scatter


@pytest.mark.parametrize("mirror", [False, True])
@pytest.mark.parametrize("columns", [range(3, 22), [3, 5, 4, 6], [7], []], ids=["consecutive", "mixed", "one", "none"])
def test_scatter_writes_what_indexing_writes(columns, mirror):
    rows, columns = np.array([30, 25, 27]), np.array(columns, np.int64)
    block, (found, expected) = np.random.default_rng(0).random((3, len(columns))), np.zeros((2, 32, 32))
    scatter(block, rows, columns, mirror, found)
    expected[np.ix_(rows, columns)] = block
    assert (found == expected + mirror * expected.T).all()
