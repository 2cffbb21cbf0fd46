"""Solvers that find a model's weights from a kernel matrix, without forming the matrix unless it is small.

They know nothing of kernels. `svm` and `ridge` state the problems and choose a method by the matrix's route.
"""
