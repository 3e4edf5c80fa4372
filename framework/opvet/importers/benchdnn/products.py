"""benchdnn's conv, deconv, ip and matmul problems as ONNX operators."""

import math

from opvet.core.errors import require
from opvet.importers.benchdnn.descriptors import spatial_sizes, windows
from opvet.importers.benchdnn.problem import Problem, Typed
from opvet.importers.layers import Layer, convolution, data_gradient, gemm, shaped, weight_gradient, with_bias
from opvet.operators.common import broadcast


def conv(problem: Problem, *, transposed: bool = False) -> Typed:
    """A deconvolution's forward pass is a convolution's backward-data pass, and the other way round."""
    name, numbers = "deconv" if transposed else "conv", problem.descriptor.numbers
    problem.algorithm(("direct", "wino", "winograd", "auto"), "direct", f"{name}olution_")
    groups, channels = numbers.get("g", 1), (numbers["ic"], numbers["oc"])
    require(groups and not any(count % groups for count in channels), f"g{groups} does not divide both ic and oc")
    reads, writes = channels[::-1] if transposed else channels
    geometry = (problem.batch, reads, writes, groups, windows(problem.descriptor, transposed=transposed))
    forward, backward = (data_gradient, convolution) if transposed else (convolution, data_gradient)
    source, weights, result = problem.types("dt", 3)
    direction = problem.direction("FWD_B")
    if direction == "BWD_D":
        return problem.of_products(backward(f"{name}-backward-data", *geometry), [result, weights, source])
    if direction.startswith("BWD"):
        factors = [result, source] if transposed else [source, result]
        return problem.of_products(weight_gradient(f"{name}-backward-weights", *geometry), [*factors, weights])
    return _forward(problem, forward(name, *geometry), numbers["oc"])


def inner_product(problem: Problem) -> Typed:
    numbers, batch = problem.descriptor.numbers, problem.batch
    reads, writes = numbers["ic"] * math.prod(spatial_sizes(problem.descriptor)), numbers["oc"]
    source, weights, result = problem.types("dt", 3)
    direction = problem.direction("FWD_B")
    if direction == "BWD_D":
        return problem.of_products(gemm("ip-backward-data", batch, writes, reads), [result, weights, source])
    if direction.startswith("BWD"):
        gradient = gemm("ip-backward-weights", writes, batch, reads, transA=1)
        return problem.of_products(gradient, [result, source, weights])
    return _forward(problem, gemm("ip", batch, reads, writes, transB=1), writes)


def _forward(problem: Problem, layer: Layer, channels: int) -> Typed:
    if problem.direction("FWD_B") == "FWD_B" or problem.options.get("bia-dt", "undef") != "undef":
        layer = with_bias(layer, channels)
    return problem.of_products(layer, problem.types("dt", 3))


def matmul(problem: Problem) -> Typed:
    a, b, *stated = problem.descriptor.shapes
    require(min(len(a), len(b)) > 1, "both tensors need two axes or more")
    require(a[-1] == b[-2], f"the tensors differ in K: {a[-1]} and {b[-2]}")
    layer = Layer("matmul", "MatMul", {"A": shaped(*a), "B": shaped(*b)}, {}, {})
    if "grouped" in problem.options:
        by_rows, _, rest = problem.options["grouped"].partition(":")
        count = rest.partition(":")[0]
        require(count.isdecimal() and len(count) < 16, "--grouped reads like 0:2:8+8")
        shape = [a[-2], b[-1]] if by_rows == "0" else [int(count), a[-2], b[-1]]
        layer = layer.refused("no ONNX operator multiplies groups of varying size (--grouped)")
    else:
        require(len(a) == len(b), "both tensors need the same number of axes")
        shape = [*broadcast(tuple(a[:-2]), tuple(b[:-2])), a[-2], b[-1]]
        require(stated in ([], [shape]), f"the result is {'x'.join(map(str, shape))}, not as stated")
    layer = layer._replace(output=shaped(*shape))
    if problem.options.get("bia-dt", "undef") != "undef":
        mask = problem.whole("bia-mask", 2)
        layer = with_bias(layer._replace(op="Gemm"), *(size if mask >> i & 1 else 1 for i, size in enumerate(shape)))
        if len(shape) > 2:
            layer = layer.refused("no ONNX operator adds a bias to a batch of matrix products")
    return problem.of_products(layer, problem.types("dt", 3))
