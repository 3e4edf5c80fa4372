"""The random choices from which an operator describes its valid cases."""

import random
from collections.abc import Sequence
from typing import TypeVar

T = TypeVar("T")

# Around vector and tile widths, where kernels switch to their tail code.
EDGE_SIZES = (1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 127, 128, 129, 255, 256, 257)
# Beyond one block of a row or a sum, and beyond 16 bits of an index or a grid.
MIDDLE_SIZES = (320, 511, 513, 1024, 1025, 2049, 4096, 4099, 8193, 14336)
LONG_SIZES = (32769, 65535, 65536, 65537, 70001, 128256)
_BESIDE_A_LONG_SIZE = 3
# Several tiles along more than one axis, as a model's layers have.
_LAYER_SIZES = (24, 32, 48, 64, 80, 96, 128, 136, 197, 256, 320, 520)
_LAYER_ELEMENTS = 1 << 20


class Draw:
    """Seeded, and biased towards edges. `dtype` and `opset` are those of the case being drawn."""

    def __init__(self, seed: int | str, dtype: str, opset: int) -> None:
        self._random = random.Random(seed)
        self.dtype = dtype
        self.opset = opset
        self.sizes_drawn = 0
        self.windows_drawn = 0
        self.has_wide_windows = False
        self._stretched: tuple[int, int] | None = None
        self._room = 0

    def stretch(self, which: int, length: int) -> None:
        """Of the sizes that are drawn next, that one has this length whatever its limit, and the others are small."""
        self.sizes_drawn, self._stretched = 0, (which, length)

    def enlarge(self) -> None:
        """Most of the sizes that are drawn next are a layer's whatever their limits, until their product is large."""
        self._room = _LAYER_ELEMENTS

    def pick(self, options: Sequence[T]) -> T:
        return self._random.choice(options)

    def chance(self, probability: float = 0.5) -> bool:
        return self._random.random() < probability

    def integer(self, low: int, high: int) -> int:
        """From `low` to `high`, both included."""
        return self._random.randint(low, high)

    def subset(self, options: Sequence[T], least: int = 0) -> list[T]:
        """Some of the options, in random order."""
        return self._random.sample(options, self.integer(least, len(options)))

    def size(self, low: int = 1, high: int = 257) -> int:
        """An axis length. With `low=0` it is empty now and then."""
        self.sizes_drawn += 1
        if self._stretched is not None:
            which, length = self._stretched
            if self.sizes_drawn == which + 1:
                return length
            high = max(low, min(high, _BESIDE_A_LONG_SIZE if length in LONG_SIZES else 17))
        if (fitting := [size for size in _LAYER_SIZES if low <= size <= self._room]) and self.chance(0.8):
            size = self.pick(fitting)
            self._room //= size
            return size
        if low == 0 and (high == 0 or self.chance(0.04)):
            return 0
        edges = [size for size in EDGE_SIZES if low <= size <= high]
        return self.pick(edges) if edges and self.chance(0.7) else self.integer(max(low, 1), high)

    def shape(self, low_rank: int = 0, high_rank: int = 4, *, empty: bool = True, most: int = 4096) -> list[int]:
        """A shape of at most `most` elements."""
        sizes = []
        for _ in range(self.integer(low_rank, high_rank)):
            sizes.append(self.size(0 if empty else 1, min(most, 257)))
            most = max(most // max(sizes[-1], 1), 1)
        self._random.shuffle(sizes)
        return sizes

    def axis(self, rank: int) -> int:
        return self.integer(-rank, rank - 1)

    def broadcastable(self, shape: Sequence[int]) -> list[int]:
        """A shape that broadcasts to `shape`."""
        kept = shape[self.integer(0, len(shape)) :] if self.chance(0.3) else shape
        return [1 if self.chance(0.25) else size for size in kept]
