"""Solvers that find a model's weights from a kernel matrix, without forming the matrix unless it is small.

They know nothing of kernels. `svm` and `ridge` state the problems and choose a method by the matrix's route.
"""

from gapkernel.models.solvers.problem import NotConvergedWarning, one_against_rest
from gapkernel.models.solvers.ridge import solve_ridge
from gapkernel.models.solvers.svm import solve_svc, solve_svr

__all__ = ["NotConvergedWarning", "one_against_rest", "solve_ridge", "solve_svc", "solve_svr"]
