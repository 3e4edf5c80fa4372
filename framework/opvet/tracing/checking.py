"""Runs a kernel and its reference, and compares what each did: structure, types and writes, and then values."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch

from opvet.core.errors import UsageError
from opvet.core.tolerance import AUTO, Tolerance
from opvet.judge.verdict import Verdict
from opvet.numerics.precision import FULL_PRECISION, Precision
from opvet.tracing.execution import Variant
from opvet.tracing.invocation import (
    GRADIENT,
    Arguments,
    Function,
    Results,
    invoked,
    modules_among,
    named_outputs,
    parameters_of,
)
from opvet.tracing.judging import Judge
from opvet.tracing.reference import Recorded, Reference
from opvet.tracing.tape import Tape, as_real, regions_in
from opvet.tracing.triton_bfloat16 import faithful_bfloat16

MISSING_GRADIENT = "If that is meant, set requires_grad on just the inputs whose gradients it computes."


class _Wrong(Exception):
    """The kernel is wrong in something other than its values."""


def verdict_on(
    kernel: Function,
    reference: Function,
    inputs: Any,
    *,
    kwargs: Mapping[str, Any] | None = None,
    grad: bool = False,
    precision: Precision = FULL_PRECISION,
    tolerance: Tolerance = AUTO,
    seed: int = 0,
) -> Verdict:
    """Raises UsageError where the reference cannot be traced. The kernel's own exceptions pass through."""
    arguments = Arguments.of(reference, inputs, kwargs or {}, grad=grad, seed=seed)
    own = arguments.copied()
    buffers = [(x, x.clone()) for module in modules_among(kernel, *own.leaves.values()) for x in module.buffers(False)]
    try:
        with faithful_bfloat16():
            results = invoked(kernel, own)
    finally:
        for x, before in buffers:
            x.detach().copy_(before)
    if grad and not results.differentiable:
        return Verdict(False, message="no output of the kernel has a gradient; is it a torch.autograd.Function?")
    # An output that the kernel does not differentiate, such as a log-sum-exp, gets no cotangent on either side.
    return _judged(Reference(reference, arguments, results.differentiable), results, own, kernel, precision, tolerance)


def verdict_on_outputs(
    reference: Function,
    inputs: Any,
    outputs: Any,
    kwargs: Mapping[str, Any] | None,
    precision: Precision,
    tolerance: Tolerance,
) -> Verdict:
    arguments = Arguments.of(reference, inputs, kwargs or {}, grad=False, seed=0)
    return _judged(
        Reference(reference, arguments), Results(named_outputs(outputs), {}, ()), None, None, precision, tolerance
    )


def _judged(
    reference: Reference,
    results: Results,
    own: Arguments | None,
    kernel: Any,
    declared: Precision,
    tolerance: Tolerance,
) -> Verdict:
    recorded = reference.recorded(Variant(is_decomposed=False))
    if not recorded.tensors:
        raise UsageError("the reference returns no tensor, and writes to none of its arguments")
    try:
        got = _matched_outputs(results.outputs, recorded, own)
        if own is not None:
            written = [name for name in own.tensors if name in recorded.tensors]
            got |= {name: as_real(own.leaves[name]).detach().clone() for name in written}
            got |= _matched_gradients(results.gradients, recorded, reference, kernel)
            if written:
                got = {name: y.clone() for name, y in got.items()}
            if changed := own.changed_from(reference.arguments, but=written):
                return Verdict(
                    False, message=f"it wrote to {changed}, which the reference leaves alone", tags=("input-changed",)
                )
        for name, y in got.items():
            _require_like(name, y, recorded.tensors[name])
    except _Wrong as error:
        return Verdict(False, message=str(error))
    with torch.no_grad():
        verdict = Judge(reference, recorded, got, tolerance, declared).verdict()
    if verdict.passed:
        doubt = _why_inconclusive(recorded, reference.arguments)
        return verdict._replace(message=doubt, inconclusive=True) if doubt else verdict
    if recorded.tape.untraced:
        raise UsageError(
            f"{recorded.tape.untraced}: the reference turns a computed float into a Python number, whose error opvet "
            f"cannot follow; keep it a tensor. With that number taken as exact, {verdict.message}"
        )
    return verdict._replace(message=" ".join([verdict.message, *_slips(reference.function, kernel, recorded.tape)]))


def _why_inconclusive(recorded: Recorded, arguments: Arguments) -> str:
    outputs = {name: y for name, y in recorded.tensors.items() if y.numel()}
    has_numbers = (y.itemsize == 1 or y[(0,) * y.ndim].isfinite() or y.isfinite().any() for y in outputs.values())
    if (
        not outputs
        or any(has_numbers)
        or not all(x.itemsize == 1 or x.isfinite().all() for x in arguments.tensors.values())
    ):
        return ""
    return f"no value of {next(iter(outputs))} is finite, though the inputs are"


def _slips(reference: Function, kernel: Any, tape: Tape) -> Iterator[str]:
    """Mistakes in the test itself that fail a sound kernel."""
    if line := _line_in_float64(tape):
        yield f"The reference computes in float64 at {line}, so the kernel must too; opvet needs no such cast."
    theirs = parameters_of(kernel)
    for name, x in parameters_of(reference).items():
        if name in theirs and theirs[name].shape == x.shape and not torch.equal(theirs[name].to(x), x):
            yield f"Its parameter {name} differs from the reference's; give both the same state_dict."
            break


def _line_in_float64(tape: Tape) -> str:
    """Where a reference with narrower outputs first widens its data so far."""
    if any(y.dtype == torch.float64 for y in tape.outputs.values()):
        return ""
    casts = (node for node in tape.nodes if node.name == "_to_copy" and node.options.get("dtype") == torch.float64)
    return next((node.line for node in casts if regions_in(node.arguments)[0].dtype.is_floating_point), "")


def _matched_outputs(outputs: dict[str, Any], recorded: Recorded, own: Arguments | None) -> dict[str, Any]:
    if len(outputs) != len(recorded.outputs):
        raise _Wrong(f"it returned {len(outputs)} output(s), and the reference {len(recorded.outputs)}")
    if outputs.keys() != recorded.outputs.keys():
        if any("'" in name for name in outputs) and any("'" in name for name in recorded.outputs):
            raise _Wrong(f"it returned {', '.join(outputs)}, and the reference {', '.join(recorded.outputs)}")
        outputs = dict(zip(recorded.outputs, outputs.values(), strict=True))
    memory = {x.untyped_storage().data_ptr(): name for name, x in (own.tensors if own else {}).items() if x.numel()}
    for name, right in recorded.outputs.items():
        y = outputs[name]
        if isinstance(right, float):
            raise UsageError(f"the reference's {name} is a Python float, whose error cannot be traced; return a tensor")
        if torch.is_tensor(y) != torch.is_tensor(right) or not (torch.is_tensor(y) or y == right):
            wanted = "a tensor" if torch.is_tensor(right) else repr(right)
            raise _Wrong(f"{name} is {'a tensor' if torch.is_tensor(y) else repr(y)[:80]}, expected {wanted}")
        if (
            torch.is_tensor(y)
            and name not in recorded.aliases
            and (shared := memory.get(y.untyped_storage().data_ptr()))
        ):
            raise _Wrong(f"{name} shares memory with {shared}, where the reference's has its own")
    return {name: outputs[name].detach() for name in recorded.outputs if name in recorded.tensors}


def _matched_gradients(
    gradients: dict[str, Any], recorded: Recorded, reference: Reference, kernel: Any
) -> dict[str, Any]:
    ours, theirs = list(parameters_of(reference.function)), list(parameters_of(kernel))
    if gradients and set(ours) != set(theirs):
        if len(ours) != len(theirs):
            raise UsageError(f"the reference has the parameters {ours}, and the kernel {theirs}; they must correspond")
        gradients = gradients | {GRADIENT + a: gradients[GRADIENT + b] for a, b in zip(ours, theirs, strict=True)}
    wanted = [name for name in recorded.tensors if name.startswith(GRADIENT)]
    for name in wanted:
        if gradients[name] is None and recorded.tensors[name].any():
            raise _Wrong(f"{name} is missing. {MISSING_GRADIENT}")
    for name in gradients.keys() - set(wanted):
        if (
            gradients[name] is not None
            and gradients[name].any()
            and name.removeprefix(GRADIENT) not in set(theirs) - set(ours)
        ):
            raise _Wrong(f"{name} is not zero, though the reference's outputs do not depend on it")
    return {name: gradients[name].detach() for name in wanted if gradients[name] is not None}


def _require_like(name: str, y: Any, right: Any) -> None:
    for what in ("dtype", "shape", "device"):
        if (given := getattr(y, what)) != (wanted := getattr(right, what)):
            given, wanted = (
                list(each) if what == "shape" else str(each).removeprefix("torch.") for each in (given, wanted)
            )
            raise _Wrong(f"{name} has {what} {given}, expected {wanted}")
