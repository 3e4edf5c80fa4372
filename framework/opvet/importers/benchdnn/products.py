"""benchdnn's conv, deconv, ip and matmul problems as ONNX operators."""

import math
import re
from collections.abc import Callable
from functools import partial

from opvet.core.errors import InvalidCase, require
from opvet.importers.benchdnn.descriptors import spatial_sizes, windows
from opvet.importers.benchdnn.dtypes import WITH_GRADIENTS
from opvet.importers.benchdnn.problem import Problem, Typed
from opvet.importers.layers import Layer, convolution, data_gradient, gemm, shaped, with_bias
from opvet.operators.common import broadcast

_MOST_GROUPS, _MOST_GROUPED_ROWS = 1024, 1 << 24


def conv(problem: Problem, *, transposed: bool = False) -> Typed:
    """A deconvolution's forward pass is a convolution's backward-data pass, and the other way round."""
    name, numbers = "deconv" if transposed else "conv", problem.descriptor.numbers
    problem.algorithm(("direct", "wino", "winograd", "auto"), "direct", f"{name}olution_")
    groups, channels = numbers.get("g", 1), (numbers["ic"], numbers["oc"])
    require(groups and not any(count % groups for count in channels), f"g{groups} does not divide both ic and oc")
    reads, writes = channels[::-1] if transposed else channels
    geometry = (problem.batch, reads, writes, groups, windows(problem.descriptor, transposed=transposed))
    forward, backward = (data_gradient, convolution) if transposed else (convolution, data_gradient)
    return _in_direction(problem, name, partial(forward, name, *geometry), partial(backward, name, *geometry))


def inner_product(problem: Problem) -> Typed:
    numbers, batch = problem.descriptor.numbers, problem.batch
    reads, writes = numbers["ic"] * math.prod(spatial_sizes(problem.descriptor)), numbers["oc"]
    forward = partial(gemm, "ip", batch, reads, writes, transB=1)
    return _in_direction(problem, "ip", forward, partial(gemm, "ip", batch, writes, reads))


def _in_direction(problem: Problem, name: str, forward: Callable[[], Layer], backward: Callable[[], Layer]) -> Typed:
    """Integers and attributes have no gradients, so a backward-data pass with those is its forward operator."""
    types, direction, layer = problem.types("dt", 3), problem.direction("FWD_B"), forward()
    has_bias = direction in ("FWD_B", "BWD_WB") or ("bia-dt" in problem.options and direction != "BWD_D")
    layer = with_bias(layer, problem.descriptor.numbers["oc"]) if has_bias else layer
    if direction.startswith("FWD"):
        return problem.of_products(layer, types)
    layer = layer._replace(name=f"{name}-backward-{'data' if direction == 'BWD_D' else 'weights'}")
    if direction != "BWD_D" and has_bias and "bia-dt" not in problem.options:
        problem = problem._replace(options={**problem.options, "bia-dt": types[1]})
    typed, inputs = problem.of_products(layer, types), tuple(layer.inputs)
    if not (typed.graph or layer.unsupported) and {*typed.types} <= {*WITH_GRADIENTS}:
        return typed._replace(gradients=inputs[:1] if direction == "BWD_D" else inputs[1:])
    if direction == "BWD_D":
        return problem.of_products(backward()._replace(name=layer.name), types[::-1])._replace(is_reversed=True)
    return Typed(layer.refused("only plain floats of 16 bits or more have gradients"), typed.dtype, types)


def matmul(problem: Problem) -> Typed:
    a, b, *stated = problem.descriptor.shapes
    require(min(len(a), len(b)) > 1, "both tensors need two axes or more")
    require(a[-1] == b[-2], f"the tensors differ in K: {a[-1]} and {b[-2]}")
    sizes: tuple[int, ...] = ()
    if "grouped" in problem.options:
        sizes = _group_sizes(problem.options["grouped"], a, b)
        shape = [a[0], b[-1]] if len(b) > 2 else [len(sizes), a[0], b[-1]]
    else:
        require(len(a) == len(b), "both tensors need the same number of axes")
        shape = [*broadcast(tuple(a[:-2]), tuple(b[:-2])), a[-2], b[-1]]
        require(stated in ([], [shape]), f"the result is {'x'.join(map(str, shape))}, not as stated")
    layer = Layer("matmul", "MatMul", {"A": shaped(*a), "B": shaped(*b)}, {}, shaped(*shape))
    if has_bias := "bia-dt" in problem.options:
        mask = problem.whole("bia-mask", 2)
        layer = with_bias(layer._replace(op="Gemm"), *(size if mask >> i & 1 else 1 for i, size in enumerate(shape)))
    is_plain = not sizes and not (has_bias and len(shape) > 2)
    return problem.of_products(layer, problem.types("dt", 3), is_plain=is_plain, is_matmul=True, group_sizes=sizes)


def _group_sizes(text: str, a: list[int], b: list[int]) -> tuple[int, ...]:
    """A fourth field only hints at the largest."""
    found = re.fullmatch(r"([01]):([0-9]{1,15}):([0-9]{1,15}(?:\+[0-9]{1,15})*)(?::[0-9]+)?", text)
    if found is None:
        raise InvalidCase("--grouped reads like 0:2:8+8")
    axis, sizes = int(found[1]), tuple(map(int, found[3].split("+")))
    require(len(sizes) == int(found[2]), f"--grouped has {len(sizes)} sizes for {found[2]} groups")
    require(len(sizes) <= _MOST_GROUPS, f"--grouped may have {_MOST_GROUPS:,} groups at most")
    is_fit = len(a) == 2 and (len(b) == 2 if axis else b[:-2] == [len(sizes)])
    require(is_fit, f"with --grouped={axis}, the shapes read MxK:{'' if axis else f'{len(sizes)}x'}KxN")
    require(sum(sizes) == a[axis], f"the groups' sizes add up to {sum(sizes)}, not to {a[axis]}")
    require(a[0] <= _MOST_GROUPED_ROWS, f"a grouped product may have {_MOST_GROUPED_ROWS:,} rows at most")
    return sizes
