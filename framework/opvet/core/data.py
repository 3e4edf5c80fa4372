"""Recipes for a tensor's values."""

from typing import Literal, NamedTuple

Distribution = Literal["uniform", "normal", "log_uniform", "integers", "constant", "choice"]
SpecialPlace = Literal["random", "start", "end", "future", "rows"]
Order = Literal["ascending", "descending"]


class Quantization(NamedTuple):
    """The inputs, by name, that are worked out together with a tensor's elements."""

    scale: str
    zero_point: str | None = None
    tensor_scale: str | None = None  # scales the scales
    block: tuple[int, ...] | None = None  # by default, what the scale's shape implies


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
    special_at: SpecialPlace = "random"
    outliers: float = 1  # multiplies a few channels of the last axis
    order: Order | None = None  # sorts each row
    patches: bool = False  # zero, which takes no memory, but near the ends and where an index would wrap
    unused_after: str | None = None  # the input with each sample's number of tokens, past which lies poison
    quantized: Quantization | None = None  # the values are real ones, which are then quantised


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
