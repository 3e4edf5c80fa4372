"""Steps that take parts out of a case: inputs, outputs, attributes and axes."""

from collections.abc import Iterator, Mapping

import numpy as np

from opvet.core.result import Mismatch
from opvet.core.signature import parameter_at
from opvet.tools.shrink.sizes import AXIS_NAMES, name_of
from opvet.tools.shrink.specimen import Operand, Specimen

_COUNTED_DOWN = 32


def plainer(specimen: Specimen, mismatch: Mismatch | None) -> Iterator[Specimen]:
    """Leaves out what is optional, and moves attributes towards their defaults."""
    of_form = (_fewer_inputs, _fewer_outputs, _default_attributes, _plain_numbers, _shorter_lists, _filled)
    for step in (*(() if specimen.has_fixed_form else of_form), _plain_feeding, _plain_gradients):
        yield from step(specimen)


def plainer_in_pairs(specimen: Specimen, mismatch: Mismatch | None) -> Iterator[Specimen]:
    """An attribute may be able to go only if another number changes with it."""
    for fewer in () if specimen.has_fixed_form else _default_attributes(specimen):
        yield from _plain_numbers(fewer)


def _with_inputs(specimen: Specimen, inputs: list[Operand | None]) -> Specimen:
    while inputs and inputs[-1] is None:
        inputs.pop()
    return specimen._replace(inputs=tuple(inputs))


def _fewer_inputs(specimen: Specimen) -> Iterator[Specimen]:
    inputs = list(specimen.inputs)
    parameters = {position: parameter_at(specimen.signature.inputs, position) for position in specimen.arrays}
    optional = [position for position, each in parameters.items() if each.optional and not each.variadic]
    # Some come only in pairs, as a cache of keys and one of values do.
    for dropped in (optional, *([i] for i in optional), *([i, i + 1] for i in optional if i + 1 in optional)):
        yield _with_inputs(specimen, [None if i in dropped else each for i, each in enumerate(inputs)])
    for position, parameter in parameters.items():
        if parameter.variadic:
            yield _with_inputs(specimen, inputs[:position] + inputs[position + 1 :])


def _fewer_outputs(specimen: Specimen) -> Iterator[Specimen]:
    optional = {each.name for each in specimen.signature.outputs if each.optional}
    for dropped in (optional, *({name} for name in sorted(optional))):
        yield specimen._replace(outputs=tuple(each for each in specimen.outputs if each.name not in dropped))
    if specimen.signature.outputs[-1].variadic and (count := len(specimen.outputs)) > 2:
        fewer = specimen._replace(outputs=specimen.outputs[:-1])
        yield fewer
        # Some number may count the outputs, or some list hold a size for each.
        for owner, items in specimen.numbers().items():
            if items == [count] or len(items) == count:
                yield fewer.with_numbers({owner: [count - 1] if items == [count] else [*items[:-2], sum(items[-2:])]})


def _default_attributes(specimen: Specimen) -> Iterator[Specimen]:
    for name, value in specimen.attrs.items():
        yield specimen.with_attrs({name: None})
        if isinstance(value, float):
            yield specimen.with_attrs({name: 1.0})


def _plain_numbers(specimen: Specimen) -> Iterator[Specimen]:
    rank = max((values.ndim for values in specimen.arrays.values()), default=0)
    for owner, items in specimen.numbers().items():
        choices = [[0] * len(items), [1] * len(items)]
        for place, item in enumerate(items):
            nearer = [0, 1, 2, -1, -2, item + rank, -item, int(item / 2)]
            nearer += [item - (item > 0) + (item < 0)] if abs(item) <= _COUNTED_DOWN else [item >> 32, item >> 8]
            choices += [[*items[:place], each, *items[place + 1 :]] for each in nearer if abs(each) < 2**63]
        for choice in dict.fromkeys(map(tuple, choices)):
            yield specimen.with_numbers({owner: list(choice)})


def _lists(specimen: Specimen) -> dict[str | int, list[int]]:
    def is_list(owner: str | int) -> bool:
        return isinstance(specimen.attrs[owner], list) if isinstance(owner, str) else specimen.arrays[owner].ndim == 1

    return {owner: items for owner, items in specimen.numbers().items() if is_list(owner)}


def _without_item(specimen: Specimen, length: int, place: int) -> Specimen:
    """Takes an item from every list of this length, and a pair from those that hold starts and then ends."""
    places = {length: [place], 2 * length: [place, place + length]}
    numbers = {
        owner: [item for i, item in enumerate(items) if i not in places[len(items)]]
        for owner, items in _lists(specimen).items()
        if len(items) in places
    }
    floats = {
        position: np.delete(values, places[values.size])
        for position, values in specimen.arrays.items()
        if specimen.is_setting(position) and position not in numbers and values.ndim == 1 and values.size in places
    }
    return specimen.with_numbers(numbers).with_arrays(floats)


def _shorter_lists(specimen: Specimen) -> Iterator[Specimen]:
    for length in sorted({len(items) for items in _lists(specimen).values()} - {1}):
        for place in range(length):
            yield _without_item(specimen, length, place)


def _filled(specimen: Specimen) -> Iterator[Specimen]:
    """An empty axis stays only if the failure needs it."""
    empty = {i: values for i, values in specimen.arrays.items() if not values.size and not specimen.is_setting(i)}
    yield specimen.with_arrays({i: np.ones(np.maximum(values.shape, 1), values.dtype) for i, values in empty.items()})


def _plain_feeding(specimen: Specimen) -> Iterator[Specimen]:
    for position, operand in enumerate(specimen.inputs):
        for plain in (operand._replace(layout=None), operand._replace(constant=False)) if operand else ():
            yield _with_inputs(specimen, [plain if i == position else each for i, each in enumerate(specimen.inputs)])
    yield specimen._replace(outputs=tuple(each._replace(layout=None) for each in specimen.outputs))
    if not specimen.has_fixed_form:
        yield specimen._replace(pinned_opset=None)


def _plain_gradients(specimen: Specimen) -> Iterator[Specimen]:
    if specimen.gradients:
        yield specimen._replace(gradients=(), cotangents=())
    for gradient in specimen.gradients:
        yield specimen._replace(gradients=(gradient,))
    for name, x in specimen.cotangents:
        for plain in (x._replace(layout=None), x._replace(values=np.ones_like(x.values))):
            yield specimen._replace(cotangents=tuple((dict(specimen.cotangents) | {name: plain}).items()))


def flatter(specimen: Specimen, mismatch: Mismatch | None) -> Iterator[Specimen]:
    """Drops an axis of length 1 from the tensors that share it, and from the attributes that mention it."""
    data = {position: values for position, values in specimen.arrays.items() if not specimen.is_setting(position)}
    # Scalars, and vectors in a product, have rules of their own and so bugs of their own.
    least_rank = 2 if specimen.operator.products else 1
    for leader, values in () if specimen.has_fixed_form else data.items():
        for axis in (axis for axis, size in enumerate(values.shape) if size == 1):
            from_back = {position: each.ndim - values.ndim + axis for position, each in data.items()}
            same_rank = {position: axis for position, each in data.items() if each.ndim == values.ndim}
            for axes in (from_back, dict.fromkeys(data, axis), same_rank, {leader: axis}):
                squeezed = {
                    position: data[position].squeeze(place)
                    for position, place in axes.items()
                    if least_rank < data[position].ndim > place >= 0 and data[position].shape[place] == 1
                }
                yield from _following(specimen.with_arrays(squeezed), values.ndim, axis)


def _following(specimen: Specimen, rank: int, axis: int) -> Iterator[Specimen]:
    """The attributes as they are, and as they might be without that axis: lists are per axis or per spatial axis."""
    renumbered = _renumbered(specimen, rank, axis)
    yield specimen.with_numbers(renumbered)
    yield specimen
    for length, place in ((rank, axis), (rank - 2, axis - 2)):
        if place >= 0:
            yield _without_item(specimen, length, place).with_numbers(renumbered)


def _renumbered(specimen: Specimen, rank: int, axis: int) -> Mapping[str | int, list[int]]:
    lists = _lists(specimen)
    return {
        owner: [
            item - (item > axis) + (item < axis - rank) for item in items if owner not in lists or item % rank != axis
        ]
        for owner, items in specimen.numbers().items()
        if name_of(specimen, owner) in AXIS_NAMES
    }
