"""The arithmetic that methods are written in. Nothing here allocates memory.

Code that keeps to these functions, `math` and plain loops, and that chooses by `where` in place of
`if`, runs on several seeds at once and on a GPU. Arrays are contiguous, and changed in place.

Example:
    >>> phi, optimum = np.zeros((1, 2)), np.array([[3.0, 4.0]])
    >>> blend(phi, where(distance(phi, optimum) > 1, 0.5, 0.1), optimum)
    >>> print(phi, norm(phi))
    [[1.5 2. ]] 2.5
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

# The compiler has its own form of each function in this first group.


def where(condition: bool, chosen: float, otherwise: float) -> float:
    """`chosen if condition else otherwise`, for seeds that may differ in the condition."""
    return chosen if condition else otherwise


def everywhere(condition: bool) -> bool:
    """Whether it holds for all the seeds that run together. Use it only to skip needless work."""
    return condition


def each(count: int) -> range:
    """`range(count)`, which the threads that run one seed on a GPU share out among them.

    Such a loop may write only to entries at its index, and may not call the functions below that
    take arrays. If it adds to a sum, start that at zero and pass it to `across` afterwards.
    """
    return range(count)


def across(total: float) -> float:
    """The whole of a sum that a loop over `each` has made."""
    return total


def flat(array: Array) -> Array:
    """A view of all the entries in one row."""
    return array.reshape(-1)


def like(array: Array, value: float) -> float:
    """The value in the array's precision."""
    return np.float64(value)


def double(value: float) -> float:
    """The value in float64, for a long sum."""
    return np.float64(value)


def sqrt(value: float) -> float:
    """Unlike those of `math`, this and the next two give NaN or infinity and never raise."""
    return np.float64(np.sqrt(value))


def exp(value: float) -> float:
    return np.float64(np.exp(value))


def log(value: float) -> float:
    return np.float64(np.log(value))


def dot(a: Array, b: Array) -> float:
    """The sum of the products of all entries."""
    a, b, total = flat(a), flat(b), like(a, 0)
    for j in each(len(a)):
        total += a[j] * b[j]
    return across(total)


def norm(a: Array) -> float:
    """The Euclidean norm, over all entries."""
    return sqrt(dot(a, a))


def distance(a: Array, b: Array) -> float:
    """The Euclidean distance, over all entries."""
    a, b, total = flat(a), flat(b), like(a, 0)
    for j in each(len(a)):
        total += (a[j] - b[j]) * (a[j] - b[j])
    return sqrt(across(total))


def fill(a: Array, value: float) -> None:
    """a ← value"""
    a, value = flat(a), like(a, value)
    for j in each(len(a)):
        a[j] = value


def copy(a: Array, b: Array) -> None:
    """a ← b"""
    a, b = flat(a), flat(b)
    for j in each(len(a)):
        a[j] = b[j]


def scale(a: Array, factor: float) -> None:
    """a ← factor · a"""
    a, factor = flat(a), like(a, factor)
    for j in each(len(a)):
        a[j] *= factor


def add(a: Array, factor: float, b: Array) -> None:
    """a ← a + factor · b"""
    a, b, factor = flat(a), flat(b), like(a, factor)
    for j in each(len(a)):
        a[j] += factor * b[j]


def blend(a: Array, share: float, b: Array) -> None:
    """a ← a + share · (b − a)"""
    a, b, share = flat(a), flat(b), like(a, share)
    for j in each(len(a)):
        a[j] += share * (b[j] - a[j])


def scores(z: Array, theta: Array, x: Array) -> None:
    """z ← θx. Up to four outputs share each pass over x."""
    for k in range(0, len(z) - 2, 4):
        last = min(k + 3, len(z) - 1)
        a, b, c, d = theta[k], theta[k + 1], theta[k + 2], theta[last]
        one = two = three = four = like(x, 0)
        for j in each(len(x)):
            one, two = one + a[j] * x[j], two + b[j] * x[j]
            three, four = three + c[j] * x[j], four + d[j] * x[j]
        z[k], z[k + 1], z[k + 2], z[last] = across(one), across(two), across(three), across(four)
    for k in range((len(z) + 1) // 4 * 4, len(z)):
        z[k] = dot(x, theta[k])


def add_outer(theta: Array, factor: float, slope: Array, x: Array) -> float:
    """θ ← θ + factor · slope ⊗ x, where slope ⊗ x is a row's gradient. Returns the new ‖θ‖²."""
    squares = like(theta, 0)
    for k in range(len(slope)):
        row, step = theta[k], like(x, factor) * slope[k]
        for j in each(len(x)):
            row[j] += step * x[j]
            squares += row[j] * row[j]
    return across(squares)
