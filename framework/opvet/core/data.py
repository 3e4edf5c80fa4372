"""Recipes for a tensor's values."""

from typing import Literal, NamedTuple

Distribution = Literal["uniform", "normal", "log_uniform", "integers", "constant", "choice"]


class Data(NamedTuple):
    """`distribution(*parameters) * scale + offset`, with zeros and special values then mixed in."""

    distribution: Distribution | None = None  # None takes the operator's default
    parameters: tuple[float, ...] = ()
    scale: float = 1
    offset: float = 0
    signed: bool = False  # each value gets a random sign
    sparse: float = 0  # the share of zeros
    special: tuple[float, ...] | bool = False  # True takes the type's own: NaN, infinities, extremes
    special_share: float = 0.25


def uniform(low: float, high: float, *, signed: bool = False) -> Data:
    return Data("uniform", (low, high), signed=signed)


def normal(mean: float, deviation: float) -> Data:
    return Data("normal", (mean, deviation))


def log_uniform(low: float, high: float, *, signed: bool = False) -> Data:
    return Data("log_uniform", (low, high), signed=signed)


def integers(low: int, high: int, *, signed: bool = False) -> Data:
    """Whole numbers from `low` to `high`, both included."""
    return Data("integers", (low, high), signed=signed)


def constant(value: float) -> Data:
    return Data("constant", (value,))


def choice(*values: float) -> Data:
    return Data("choice", values)
