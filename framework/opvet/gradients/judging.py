"""Splits a case with gradients into its forward part and its gradients, which the ordinary judge takes in turn."""

import importlib.util
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from opvet.core.case import GRAD, Case
from opvet.core.errors import Unsupported
from opvet.core.operator import Operator
from opvet.core.signature import Parameter, Signature
from opvet.core.tolerance import Tolerance
from opvet.gradients.products import Gradient, product_gradient
from opvet.judge.expectation import Expectation
from opvet.judge.verdict import Verdict, check_form, judge
from opvet.numerics.allowance import one_step
from opvet.numerics.formats import Array
from opvet.numerics.precision import Precision
from opvet.numerics.tiles import Tiles, computed


def gradient_operator(case: Case, operators: Mapping[str, Operator]) -> Operator:
    """Takes all of the case's inputs and gives just its gradients. Raises Unsupported where opvet knows none."""
    forward, products = case.forward, None
    reference: Callable[..., Tiles]
    if (gradient := product_gradient(forward)) is not None:
        reference, count = partial(_of_product, gradient, case), operators[case.op].products
        products = count and (lambda _: count(forward))
    elif importlib.util.find_spec("torch") is None:
        raise Unsupported(f"opvet needs PyTorch to work out the gradients of {case.op}; `pip install torch`")
    else:
        from opvet.gradients.replayed import replayed

        reference = replayed(case, operators)
    inputs = tuple(Parameter(x.name if x else "", optional=not x) for x in case.inputs)
    signature = Signature(inputs, tuple(Parameter(name + GRAD) for name in case.gradients), None)
    return Operator(case.op + GRAD, reference, one_step, signature=signature, products=products)


def _of_product(gradient: Gradient, case: Case, _: Case, *inputs: Array | None) -> Tiles:
    forward = case.forward
    for position, tensor in enumerate(forward.inputs):
        if tensor and tensor.size and tensor.name in case.gradients:
            for box, result in computed(gradient(forward, position, inputs[-1], *inputs[:-1])):
                yield {tensor.name + GRAD: box}, [result]


def halves(whole: Expectation, operators: Mapping[str, Operator]) -> list[Expectation]:
    """`whole` has the forward operator. Without gradients it is the only part."""
    case, forward = whole.case, whole.case.forward
    if not case.gradients:
        return [whole]
    operator, count = gradient_operator(case, operators), len(forward.outputs)
    backward = Case(case.id, operator.name, case.opset, {}, case.inputs, case.outputs[count:])
    return [
        whole._replace(case=forward, inputs=whole.inputs[: len(forward.inputs)], given=whole.given[:count]),
        whole._replace(operator=operator, case=backward, given=whole.given[count:]),
    ]


def judge_with_gradients(
    whole: Expectation,
    outputs: Any,
    tolerances: Sequence[Tolerance],
    declared: Precision,
    operators: Mapping[str, Operator],
) -> Verdict:
    if problem := check_form(whole.case, outputs):
        return Verdict(False, message=problem)
    forward, backward = halves(whole, operators)
    count = len(forward.case.outputs)
    first = judge(forward, outputs[:count], tolerances[:count], declared)
    second = judge(backward, outputs[count:], tolerances[count:], declared, explains=first.passed)
    if not first.passed:
        return first._replace(message=first.message + " The gradients are wrong too." * (not second.passed))
    worst = max(first, second, key=lambda each: (not each.passed, each.inconclusive))
    return worst._replace(used=max(first.used or 0, second.used or 0))
