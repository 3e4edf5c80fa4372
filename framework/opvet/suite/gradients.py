"""A test's `grad`."""

from pathlib import Path
from typing import Any, NamedTuple

from opvet.cases.gradients import chosen, differentiable, usual_cotangent, with_gradients
from opvet.cases.mistakes import at, brief
from opvet.core.case import Case
from opvet.core.data import Data
from opvet.core.errors import require
from opvet.core.job import Source
from opvet.numerics.formats import NAMES
from opvet.suite.expressions import Variables
from opvet.suite.keys import GradSpec
from opvet.suite.schema import validated
from opvet.suite.tensors import WrittenTensor


class Grad(NamedTuple):
    inputs: list[str] | None  # None is all that have gradients
    cotangents: dict[str, Any]  # by output, as written
    may_lower: bool = False


def parse_grad(written: Any) -> Grad | None:
    if written is None or isinstance(written, bool):
        return Grad(None, {}) if written else None
    forms = "true, false, a list of inputs, or a mapping with `inputs` and `cotangents`"
    require(isinstance(written, list | dict), f"grad is {forms}, not {brief(written)}")
    message = "grad never sweeps, so put true and false in `matrix` and use $name"
    require(not isinstance(written, list) or not any(isinstance(each, bool) for each in written), message)
    spec = validated(GradSpec, written if isinstance(written, dict) else {"inputs": written})
    require(spec.inputs != [], "grad names no input; write false for no gradients")
    return Grad(spec.inputs, spec.cotangents or {}, spec.lower)


def add_gradients(case: Case, grad: Grad, folder: Path, variables: Variables) -> tuple[Case, list[Source]]:
    """Also the cotangents' sources. A case with nothing to differentiate stays as it is."""
    inputs, outputs = differentiable(case)
    if not inputs or not outputs:
        return case, []
    chosen(outputs, list(grad.cotangents), "output")
    tensors, sources = [], []
    for y in outputs:
        path, written = ("grad", "cotangents", y.name), grad.cotangents.get(y.name, {})
        require(isinstance(written, dict), "a cotangent is a mapping, such as {data: {constant: 1}}", *path)
        given = at(WrittenTensor, path, {"shape": list(y.shape), **written}, folder)
        usual = usual_cotangent(y)
        tensor, source = at(given.as_input, path, y.name, given.dtype or y.dtype, usual, variables)
        message = f"the cotangent of {y.name} must be {NAMES[y.dtype]}{list(y.shape)}, not {tensor}"
        require((tensor.dtype, tensor.shape) == (y.dtype, y.shape), message, *path)
        if isinstance(source, Data) and source.distribution is None:
            source = source._replace(distribution=usual.distribution, parameters=usual.parameters)
        tensors.append(tensor)
        sources.append(source)
    case = with_gradients(case, chosen(inputs, grad.inputs, "input"), tensors)
    if grad.may_lower:
        factors = [x for x in case.inputs[:2] if x and x.name in case.gradients]
        is_product = case.op in ("Conv", "ConvTranspose") or (case.op == "Gemm" and case.input(0).ndim == 2)
        message = "`lower` is for the gradient of one factor of a Conv, a ConvTranspose or a Gemm"
        require(is_product and not case.steps and len(factors) == 1, message, "grad")
    return case, sources
