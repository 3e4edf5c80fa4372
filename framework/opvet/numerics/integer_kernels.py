"""The integer arithmetic that a backend may declare: fixed-point multipliers, and activations quantised on the fly."""

from typing import Any

import numpy as np

from opvet.numerics.expected import Expected
from opvet.numerics.formats import Array, finite_sizes
from opvet.numerics.precision import arithmetic
from opvet.numerics.products import matmul

_LEVELS = 127  # on each side of zero. A kernel with a zero point has steps that are no wider
_NOISE_PER_DEVIATION = 2
_MULTIPLIER_BITS = 31


def fixed_point_range(real: Expected, multiplier: Array, roundings: int) -> tuple[Array, Array]:
    """The least and the most that a kernel makes of `real`, which is an integer times `multiplier`.

    The multiplier is a fraction of 31 bits and a shift. One rounding takes the whole product. Two round first to
    the bits that the shift will drop, and then those away. A tie goes up, or away from zero.
    """
    shift = np.maximum(-np.frexp(multiplier)[1], 0) if roundings == 2 else 0
    room = real.worst + np.abs(real.value) * 2.0**-_MULTIPLIER_BITS
    low, high = real.value - room, real.value + room
    if roundings == 2:
        low, high = (np.ldexp(np.floor(np.ldexp(end, shift) + 0.5), -shift) for end in (low, high))
    return np.copysign(np.floor(np.abs(low) + 0.5), low), np.floor(high + 0.5)


def activation_steps(x: Array, axes: Any = -1) -> Array:
    """Of `x` as int8, with one scale along `axes`."""
    return finite_sizes(x).max(axes, keepdims=True, initial=0) / _LEVELS


def with_rounded_activations(sums: Expected, variance: Array) -> Expected:
    """`variance` is the sum, over each product, of its weight times its activation's step, squared."""
    noise = _NOISE_PER_DEVIATION * np.sqrt(variance / 12)
    return sums.but(noise=noise if sums.noise is None else np.hypot(sums.noise, noise))


def quantises_activations(operand: Array) -> bool:
    settings = arithmetic()
    return settings.declared.int8_activations and settings.tracks and operand.dtype.kind == "f"


def as_declared(sums: Expected, activations: Array, weights: Array, scale: float = 1) -> Expected:
    """`scale * activations @ weights`, with room for a scale for each row, or for each block of one, if declared."""
    if not quantises_activations(activations):
        return sums
    return with_int8_blocks(sums, activations * scale, weights, max(activations.shape[-1], 1))


def with_int8_blocks(sums: Expected, activations: Array, weights: Array, block: int) -> Expected:
    steps = np.empty_like(activations)
    for start in range(0, activations.shape[-1], block):
        steps[..., start : start + block] = activation_steps(activations[..., start : start + block])
    return with_rounded_activations(sums, matmul(np.square(steps), np.square(finite_sizes(weights)), rough=True))
