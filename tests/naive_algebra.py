"""The algebra, value by value."""

from gapkernel.kernels import algebra
from tests.naive import raw, value


@raw.register
def constant(kernel: algebra.Constant, s, t):
    return kernel.scale


@raw.register
def added(kernel: algebra.Sum, s, t):
    return value(kernel.k1, s, t) + value(kernel.k2, s, t)


@raw.register
def multiplied(kernel: algebra.Product, s, t):
    return value(kernel.k1, s, t) * value(kernel.k2, s, t)


@raw.register
def power(kernel: algebra.Power, s, t):
    return value(kernel.kernel, s, t) ** kernel.exponent


@raw.register
def normalized(kernel: algebra.Normalized, s, t):
    norms = value(kernel.kernel, s, s) ** 0.5 * value(kernel.kernel, t, t) ** 0.5
    return value(kernel.kernel, s, t) / norms if norms else 0.0


@raw.register
def on(kernel: algebra.On, s, t):
    return value(kernel.kernel, s[kernel.key], t[kernel.key])
