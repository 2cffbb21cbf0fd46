from fractions import Fraction

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from gapkernel.core.tile import scaled
from gapkernel.numerics.wide import Wide

numbers = st.builds(Wide.of, st.floats(0, 1e300), st.integers(-3000, 3000) | st.integers(-30, 30))


def exact(number):
    return Fraction(float(number.mantissa)) * Fraction(2) ** int(number.exponent)


def close(found, expected):
    return abs(found - expected) <= expected / 10**14


@given(numbers, numbers, st.integers(0, 20))
def test_arithmetic_agrees_with_fractions(a, b, power):
    assert close(exact(a + b), exact(a) + exact(b))
    assert close(exact(a * b), exact(a) * exact(b))
    assert close(exact(a / b), exact(a) / exact(b) if b.mantissa else 0)
    assert close(exact(a**power), exact(a) ** power)
    assert close(exact(a.sqrt()) ** 2, exact(a))


@given(st.integers(-1000, 1000), st.integers(-2000, 2000), st.integers(-2000, 2000))
def test_scaling_cannot_overflow_on_the_way(own, row, column):
    block = scaled(np.array([[3 * 2.0**own]]), Wide.of([5.0], row), Wide.of([7.0], column), -own - row - column)
    assert block.tolist() == [[105]]
