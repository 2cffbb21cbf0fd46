from tests import strategies
from tests.contract import Contract


class TestContract(Contract):
    kernels = strategies.subsequence_kernels
    items = strategies.sequences
    options = {"engine": "dp", "device": "cpu"}  # noqa: RUF012
