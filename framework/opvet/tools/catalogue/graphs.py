"""Kernels for a graph, which run each step with one of that step's own kernels."""

from collections.abc import Callable, Mapping, Sequence

from opvet.core.case import Case
from opvet.core.operator import Operator
from opvet.numerics.formats import NAMES, Array, convert
from opvet.tools.catalogue.general import Results, first_that_applies, in_float32, kernel_of, spoilt_kernels
from opvet.tools.catalogue.kernel import HALVES, SUMS_IN_16_BITS, TIGHTER, Inputs, Kernel

# One step's lost digits are no more than the other steps may lose when they store theirs.
_ROUNDINGS = {*SUMS_IN_16_BITS, "truncation"}
_CASTS = ("Cast", "CastLike")


def _run(methods: Sequence[Results], is_fused: bool = False, narrows: Callable[[Case], bool] | None = None) -> Results:
    """A fused run keeps 16-bit results in float32, unless a cast or a step that `narrows` rounds them."""

    def results(case: Case, inputs: Inputs) -> list[Array] | None:
        known = {tensor.name: x for tensor, x in zip(case.inputs, inputs, strict=True) if tensor and x is not None}
        for method, (step, names, outputs) in zip(methods, case.steps, strict=True):
            operands: list[Array | None] = [None if name is None else known[name] for name in names]
            if narrows is not None and narrows(step):
                operands = [x if x is None else convert(x, step.input(i).dtype) for i, x in enumerate(operands)]
            wide, operands = in_float32(step, operands) if is_fused else (step, operands)
            wide = wide._replace(outputs=step.outputs) if step.op in _CASTS else wide
            if (computed := method(wide, operands)) is None:
                return None
            known |= {
                name: convert(y, tensor.dtype) for name, y, tensor in zip(outputs, computed, wide.outputs, strict=True)
            }
        return [known[tensor.name] for tensor in case.outputs]

    return results


def _skipped(case: Case, inputs: Inputs) -> list[Array] | None:
    y = case.outputs[0]
    same = [x for x in inputs if x is not None and (x.shape, x.dtype) == (y.shape, y.dtype)]
    return same[:1] if same and len(case.outputs) == 1 else None


def graph_kernels(
    case: Case, operators: Mapping[str, Operator], of_step: Callable[[Case], list[Kernel]]
) -> list[Kernel]:
    """`of_step` gives the kernels of a step's family, each with every output."""
    steps = [step.case for step in case.steps]
    own = list(map(of_step, steps))

    def methods(order: int) -> list[Results]:
        sound = ([kernel for kernel in kernels if kernel.is_sound][::order] for kernels in own)
        return [first_that_applies(each, operators[step.op].evaluate) for each, step in zip(sound, steps, strict=True)]

    usual = methods(1)
    fused = _run(usual, is_fused=True)
    kernels = [kernel_of("step by step", _run(usual)), kernel_of("step by step, by other methods", _run(methods(-1)))]
    if any(NAMES[y.dtype] in HALVES for step in steps for y in step.outputs):
        with_operands = _run(usual, True, lambda step: operators[step.op].products is not None)
        kernels += [kernel_of("fused", fused), kernel_of("fused, with 16-bit operands", with_operands)]
    kernels += spoilt_kernels(case, fused)

    skipping = kernel_of("skipped", _skipped, TIGHTER, may_be_harmless=True)
    for index, step in enumerate(steps):
        for fault in (skipping, *own[index]):
            if not fault.is_sound and not _ROUNDINGS.intersection(fault.symptoms):
                planted = _run([*usual[:index], fault.results, *usual[index + 1 :]])
                name = f"step {index + 1}, {step.op}: {fault.name}"
                details = {
                    "symptoms": fault.symptoms,
                    "shown_by": fault.shown_by,
                    "may_be_harmless": _is_of_form(fault),
                }
                kernels.append(kernel_of(name, planted, fault.advice, **details))
    return kernels


def _is_of_form(fault: Kernel) -> bool:
    """A graph's steps are given, so it may lack the input or attribute that a fault ignores."""
    return fault.may_be_harmless or bool({"ignored-input", "ignored-attribute"}.intersection(fault.symptoms))
