"""How long a backend takes over a case."""

from typing import NamedTuple


class Timing(NamedTuple):
    """Times are in seconds for one call."""

    median: float
    low: float  # the first quartile
    high: float  # the third
    least: float
    samples: int
    flops: int | None  # two for each multiply-add, where those dominate
    bytes: int  # of the inputs and outputs

    @property
    def spread(self) -> float:
        """Half the distance between the quartiles, as a share of the median."""
        return (self.high - self.low) / 2 / self.median
