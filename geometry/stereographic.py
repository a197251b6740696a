"""The κ-stereographic model: hyperbolic for κ < 0, flat at 0, spherical above, and smooth in between.

Every function takes numpy arrays or torch tensors alike. Vectors lie along the last axis, which scalars
such as κ and squared norms keep with length one.
"""

import math
import sys
from collections.abc import Callable
from typing import Any

Array = Any

MARGIN = 4e-3  # how near float32 may come to the edge of the ball, or to the sphere's far pole
_SERIES = 1e-2  # below this |κr²|, series are exact to float32 and closed forms lose their gradients
_TINY = 1e-12


def library(x: Array) -> Any:
    """numpy or torch, whichever `x` belongs to."""
    return sys.modules["numpy" if hasattr(x, "__array_interface__") else "torch"]


def inner(x: Array, y: Array) -> Array:
    return (x * y).sum(-1)[..., None]


def _ratio(u: Array, series: tuple[float, float, float], sphere: Callable, ball: Callable) -> Array:
    """f(√u)/√u, continued through zero to negative u."""
    xp = library(u)
    size = abs(u)
    root = xp.sqrt(size.clip(min=_SERIES / 2))
    closed = xp.where(u > 0, sphere(root), ball(root)) / root
    return xp.where(size < _SERIES, 1 + u * (series[0] + u * (series[1] + u * series[2])), closed)


def exp_scale(square: Array, k: Array) -> Array:
    """tan_κ(r)/r at r² = `square`: what exp₀ multiplies a vector by. It stops at the margin."""
    xp = library(square)
    return _ratio(
        k * square,
        (1 / 3, 2 / 15, 17 / 315),
        lambda r: xp.tan(r.clip(max=math.pi / 2 - MARGIN)),
        lambda r: xp.tanh(r).clip(max=1 - MARGIN),
    )


def log_scale(square: Array, k: Array) -> Array:
    """tan_κ⁻¹(r)/r at r² = `square`: what log₀ multiplies a point by."""
    xp = library(square)
    return _ratio(k * square, (-1 / 3, 1 / 5, -1 / 7), xp.atan, lambda r: xp.atanh(r.clip(max=1 - MARGIN)))


def tan(x: Array, k: Array) -> Array:
    return x * exp_scale(x * x, k)


def artan(x: Array, k: Array) -> Array:
    return x * log_scale(x * x, k)


def exp0(v: Array, k: Array) -> Array:
    return v * exp_scale(inner(v, v), k)


def log0(x: Array, k: Array) -> Array:
    return x * log_scale(inner(x, x), k)


def _sum_shares(xx: Array, xy: Array, yy: Array, k: Array) -> tuple[Array, Array]:
    """The a and b of x ⊕ y = a·x + b·y."""
    cross = 1 - 2 * k * xy
    below = (cross + k * k * xx * yy).clip(min=_TINY)
    return (cross - k * yy) / below, (1 + k * xx) / below


def add(x: Array, y: Array, k: Array) -> Array:
    a, b = _sum_shares(inner(x, x), inner(x, y), inner(y, y), k)
    return a * x + b * y


def exp(x: Array, v: Array, k: Array) -> Array:
    return add(x, exp0(v / (1 + k * inner(x, x)), k), k)


def log(x: Array, y: Array, k: Array) -> Array:
    return (1 + k * inner(x, x)) * log0(add(-x, y, k), k)


def matvec(matrix: Array, x: Array, k: Array) -> Array:
    return exp0(log0(x, k) @ matrix, k)


def activate(function: Callable, x: Array, k_in: Array, k_out: Array) -> Array:
    return exp0(function(log0(x, k_in)), k_out)


def translation(vv: Array, vy: Array, yy: Array, k: Array) -> tuple[Array, Array]:
    """The a and b of log₀(exp₀(v) ⊕ y) = a·v + b·y, from inner products alone."""
    scale = exp_scale(vv, k)
    xx, xy = scale * scale * vv, scale * vy
    a, b = _sum_shares(xx, xy, yy, k)
    back = log_scale(a * (a * xx + 2 * b * xy) + b * b * yy, k)
    return back * a * scale, back * b


def flat_distance(xx: Array, xy: Array, yy: Array) -> Array:
    """`distance_from_products` at κ = 0."""
    return 2 * library(xy).sqrt((xx + yy - 2 * xy).clip(min=_TINY))


def distance_from_products(xx: Array, xy: Array, yy: Array, k: Array) -> Array:
    """2·tan_κ⁻¹‖-x ⊕ y‖, written as 2·sin_κ⁻¹ of the half chord, which stays accurate near the boundary."""
    return distance_from_chord((xx + yy - 2 * xy) / ((1 + k * xx) * (1 + k * yy)), k)


def distance_from_chord(chord: Array, k: Array) -> Array:
    """From the square of the half chord."""
    xp, chord = library(chord), chord.clip(min=_TINY)
    arc = _ratio(
        k * chord,
        (1 / 6, 3 / 40, 5 / 112),
        lambda r: xp.asin(r.clip(max=1 - 1e-7)),
        lambda r: xp.log(r + xp.sqrt(r * r + 1)),  # torch does not vectorise asinh
    )
    return 2 * xp.sqrt(chord) * arc


def distance(x: Array, y: Array, k: Array) -> Array:
    return distance_from_products(inner(x, x), inner(x, y), inner(y, y), k)
