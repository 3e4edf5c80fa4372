"""Kernels for any operator or graph, made from its reference and from the families' kernels."""

from collections.abc import Callable, Sequence
from typing import Any

from opvet.core.case import Case, Tensor
from opvet.core.operator import Operator
from opvet.numerics.formats import FLOAT32, NAMES, Array, convert
from opvet.tools.catalogue.kernel import EVERY_TYPE, HALVES, Inputs, Kernel
from opvet.tools.catalogue.spoilers import ONE_ELEMENT, Spoiler, spoilers_for, spoilt

Results = Callable[[Case, Inputs], list[Array] | None]


def kernel_of(name: str, results: Results, advice: str = "", **details: Any) -> Kernel:
    def compute(case: Case, *inputs: Array | None) -> list[Array] | None:
        return results(case, inputs)

    return Kernel(name, (), EVERY_TYPE, compute, advice, takes_own_types=True, **details)


def _wide(tensor: Tensor) -> Tensor:
    return tensor._replace(dtype=FLOAT32) if NAMES[tensor.dtype] in HALVES else tensor


def in_float32(case: Case, inputs: Inputs) -> tuple[Case, list[Array | None]]:
    """The same case with float32 for its 16-bit floats."""
    if case.op == "BitCast":
        return case, list(inputs)  # its result depends on the width
    tensors = tuple(tensor and _wide(tensor) for tensor in case.inputs)
    arrays = [
        convert(x, tensor.dtype) if tensor and x is not None else None
        for x, tensor in zip(inputs, tensors, strict=True)
    ]
    return case._replace(inputs=tensors, outputs=tuple(map(_wide, case.outputs))), arrays


def completed(kernel: Kernel, operator: Operator) -> Kernel:
    """With the reference for those outputs that the kernel does not give."""

    def results(case: Case, inputs: Inputs) -> list[Array] | None:
        given = kernel.results(case, inputs)
        is_short = given is not None and len(given) < len(case.outputs)
        return [*given, *operator.evaluate(case, inputs)[len(given) :]] if given and is_short else given

    return kernel._replace(compute=lambda case, *inputs: results(case, inputs), takes_own_types=True)


def first_that_applies(kernels: Sequence[Kernel], otherwise: Results) -> Results:
    def results(case: Case, inputs: Inputs) -> list[Array] | None:
        return next(filter(None, (kernel.results(case, inputs) for kernel in kernels)), None) or otherwise(case, inputs)

    return results


def _spoiling(sound: Results, spoiler: Spoiler, position: int = 0) -> Kernel:
    def results(case: Case, inputs: Inputs) -> list[Array] | None:
        right = sound(case, inputs)
        if right is None or not right[position].size:
            return None
        before, right[position] = right[position], spoilt(right[position], spoiler.spoil)
        dtype = case.outputs[position].dtype
        return None if convert(before, dtype).tobytes() == convert(right[position], dtype).tobytes() else right

    name, _, advice, symptoms, may_be_harmless = spoiler
    return kernel_of(name, results, advice, symptoms=symptoms, may_be_harmless=may_be_harmless)


def spoilt_kernels(case: Case, sound: Results) -> list[Kernel]:
    """`sound` gives every output, before it is rounded."""
    kernels = [_spoiling(sound, spoiler) for spoiler in spoilers_for(case.op, case.outputs[0].dtype)]
    if len(case.outputs) > 1:
        spoiler = ONE_ELEMENT._replace(name="one wrong element in the last output", may_be_harmless=True)
        kernels.append(_spoiling(sound, spoiler, -1))
    return kernels
