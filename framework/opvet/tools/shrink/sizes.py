"""Steps that shorten axes. They know no operator: they guess which numbers belong together, and `shapes` decides."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np

from opvet.core.draw import EDGE_SIZES
from opvet.core.result import Mismatch
from opvet.numerics.formats import Array
from opvet.tools.shrink.specimen import Specimen, chunks

_EVERY_SUBSET = 6  # up to this many equal numbers, every subset of them is tried
_MOST_UNITS = 14
_MOST_LENGTHS = 256
_FACTORS = (2, 3, 5, 7)
# These name axes, so that they equal a size only by chance.
AXIS_NAMES = frozenset({"axis", "axes", "perm", "batch_dims", "batch_axis", "time_axis"})


class Knob(NamedTuple):
    """One number of a case: the length of an input's axis, or an item of an attribute or a setting."""

    kind: Literal["axis", "number"]
    owner: str | int
    place: int


Group = tuple[Knob, ...]


def name_of(specimen: Specimen, owner: str | int) -> str:
    return owner if isinstance(owner, str) else specimen.name_of(owner)


def _knobs(specimen: Specimen) -> dict[Knob, int]:
    """Those above 1, largest first."""
    found = {
        Knob("axis", position, axis): size
        for position, values in specimen.arrays.items()
        for axis, size in enumerate(values.shape)
        if not specimen.is_setting(position) or values.dtype.kind == "b"
    }
    for owner, items in specimen.numbers().items():
        if name_of(specimen, owner) not in AXIS_NAMES:
            found |= {Knob("number", owner, place): item for place, item in enumerate(items)}
    return {knob: size for knob, size in sorted(found.items(), key=lambda item: -item[1]) if size > 1}


def _by_size(knobs: Mapping[Knob, int]) -> dict[int, Group]:
    equal: defaultdict[int, Group] = defaultdict(tuple)
    for knob, size in knobs.items():
        equal[size] += (knob,)
    return equal


def _subsets(specimen: Specimen, equal: Group) -> Iterator[Group]:
    """The ways in which equal numbers may be one and the same."""
    yield equal
    counts = range(len(equal) - 1, 0, -1) if len(equal) <= _EVERY_SUBSET else (2, 1)
    if len(equal) > _EVERY_SUBSET:
        axes = [knob for knob in equal if knob.kind == "axis"]
        ranks = {knob: specimen.arrays[int(knob.owner)].ndim for knob in axes}
        for places in ({knob: knob.place for knob in axes}, {knob: knob.place - ranks[knob] for knob in axes}):
            for place in sorted(set(places.values())):
                yield tuple(knob for knob in axes if places[knob] == place)
        yield from itertools.combinations(equal, len(equal) - 1)
    for count in counts:
        yield from itertools.combinations(equal, count)


def _smaller(size: int, others: Iterable[int]) -> list[int]:
    """Smallest first: the first that fails is then near the least, and few crashes are paid for."""
    blocks = (block * count for block in others if size % block == 0 for count in (1, 2, block))
    near = (size // 8, size // 4, size // 2, size // 2 + 1, size * 3 // 4, size - 16, size - 8, size - 2, size - 1)
    return sorted({each for each in (*EDGE_SIZES, 6, *blocks, *near) if 0 < each < size})


def _cut(specimen: Specimen, kept: Mapping[Knob, slice | Array]) -> Specimen:
    """Keeps part of each axis, with its values. A number becomes the count of what is kept."""
    arrays, numbers = specimen.arrays, specimen.numbers()
    changed: dict[str | int, list[int]] = {}
    for knob, part in kept.items():
        if knob.kind == "axis":
            arrays[int(knob.owner)] = arrays[int(knob.owner)][(*[slice(None)] * knob.place, part)]
        else:
            count = part.stop - part.start if isinstance(part, slice) else len(part)
            changed.setdefault(knob.owner, numbers[knob.owner])[knob.place] = count
    return specimen.with_arrays(arrays).with_numbers(changed)


def shorter(specimen: Specimen, mismatch: Mismatch | None) -> Iterator[Specimen]:
    """Equal sizes shrink together, keeping the start, the end, or what lies around the worst element."""
    by_size = _by_size(_knobs(specimen))

    def cuts(group: Group, size: int) -> Iterator[Specimen]:
        worst = zip(mismatch.worst, mismatch.shape, strict=True) if mismatch else ()
        centres = [index for index, length in worst if length == size]
        for length in _smaller(size, by_size):
            starts = [min(max(centre - length // 2, 0), size - length) for centre in centres]
            has_axis = any(knob.kind == "axis" for knob in group)
            for start in dict.fromkeys([*starts, 0, size - length] if has_axis else [0]):
                yield _cut(specimen, dict.fromkeys(group, slice(start, start + length)))

    for size, equal in by_size.items():
        for group in dict.fromkeys(_subsets(specimen, equal)):
            yield from cuts(group, size)


def hollowed(specimen: Specimen, mismatch: Mismatch | None) -> Iterator[Specimen]:
    """Takes a piece out of an axis, for a failure that needs values which lie far apart."""

    def cuts(group: Group, size: int) -> Iterator[Specimen]:
        for start, stop in chunks(size, 16):
            yield _cut(specimen, dict.fromkeys(group, np.delete(np.arange(size), np.s_[start:stop])))

    for size, equal in _by_size(_knobs(specimen)).items():
        for group in dict.fromkeys(_subsets(specimen, equal)):
            if size > 2 and any(knob.kind == "axis" for knob in group):
                yield from cuts(group, size)


def in_step(specimen: Specimen, mismatch: Mismatch | None) -> Iterator[Specimen]:
    """Unequal numbers shrink by one factor, as groups and channels must, or by one amount, as a sum and its term."""
    knobs = _knobs(specimen)
    classes = list(_by_size(knobs).values())
    units = list(dict.fromkeys([*classes, *((knob,) for knob in knobs)]))[:_MOST_UNITS]

    def cuts(group: Sequence[Knob]) -> Iterator[Specimen]:
        sizes = [knobs[knob] for knob in group]
        common, least = math.gcd(*sizes), min(sizes)
        factors = [factor for factor in dict.fromkeys((common, *_FACTORS)) if factor > 1 and common % factor == 0]
        choices = [[size // factor for size in sizes] for factor in factors]
        for length in dict.fromkeys((1, 2, least // 2, least - 1)):
            if 0 < length < least:
                choices.append([size - least + length for size in sizes])
                if common == least:
                    choices.append([size // least * length for size in sizes])
        for lengths in dict.fromkeys(map(tuple, choices)):
            yield _cut(specimen, {knob: slice(0, length) for knob, length in zip(group, lengths, strict=True)})

    multiples = (tuple(knob for knob in knobs if knobs[knob] % size == 0) for size in _by_size(knobs))
    joined = (sum(parts, ()) for count in (2, 3) for parts in itertools.combinations(units, count))
    for group in dict.fromkeys(tuple(dict.fromkeys(each)) for each in (*multiples, *joined)):
        if len({knobs[knob] for knob in group}) > 1 and any(knob.kind == "axis" for knob in group):
            yield from cuts(group)


def refitted(specimen: Specimen, mismatch: Mismatch | None) -> Iterator[Specimen]:
    """A setting shrinks, and an axis that follows from it by some formula takes whichever length then fits."""
    knobs = _knobs(specimen)
    settings = [knob for knob in knobs if knob.kind == "number" and isinstance(knob.owner, int)]
    axes = [knob for knob in knobs if knob.kind == "axis" and knobs[knob] <= _MOST_LENGTHS]
    for setting, axis in itertools.product(settings, axes):
        for number, length in itertools.product({1, knobs[setting] // 2}, range(1, knobs[axis])):
            yield _cut(specimen, {setting: slice(0, number), axis: slice(0, length)})
