"""benchdnn's problem descriptors, such as `mb4ic3ih9oc8kh3` and `2x3:3x4`."""

import re
from typing import NamedTuple

from opvet.cases import limits
from opvet.core.errors import InvalidCase, require
from opvet.importers.layers import Window

_SPATIAL = [kind + axis for kind in "iokspd" for axis in "dhw"]
_KEYS = {
    "conv": {"g", "mb", "ic", "oc", *_SPATIAL},
    "deconv": {"g", "mb", "ic", "oc", *_SPATIAL},
    "pool": {"mb", "ic", *_SPATIAL},
    "ip": {"mb", "ic", "oc", "id", "ih", "iw"},
    "bnorm": {"mb", "ic", "id", "ih", "iw", "eps"},
}
_SHAPE_COUNTS = {"matmul": (2, 3), "binary": (2, 3), "reduction": (2,), "softmax": (1,), "eltwise": (1,), "lnorm": (1,)}
DRIVER_NAMES = (*_KEYS, *_SHAPE_COUNTS)
OTHER_DRIVERS = "brgemm concat gnorm graph lrn prelu reorder resampling rnn sdpa shuffle sum zeropad"

_PAIR = re.compile(r"(?:(eps)([0-9]*\.?[0-9]+(?:e[-+]?[0-9]+)?|[0-9]+\.)|([a-mo-z]+)([0-9]{1,15}))_*", re.ASCII)
_SHAPES = re.compile(r"[0-9]{1,15}(?:[x:][0-9]{1,15})*_*")
# Loose enough to take in a descriptor with a slip in it, which must not pass for a title.
LOOKS_LIKE_DESCRIPTOR = re.compile(
    r"(g|mb|[io]c|[iokspd][dhw])-?\d|[a-z]{1,3}\d*_?[io][cdhw]\d|\d+[x×:]\d|\d+(_?n\S+)?$", re.IGNORECASE
)


class Descriptor(NamedTuple):
    problem: str  # as written, without the name
    name: str
    numbers: dict[str, int]
    shapes: list[list[int]]
    eps: float | None = None


def parse(token: str) -> Descriptor:
    problem, _, name = token.partition("n")
    if token[0].isdigit():
        require(_SHAPES.fullmatch(problem), f"'{problem}' is not a list of shapes such as 2x3:3x4")
        problem = problem.rstrip("_")
        shapes = [[int(size) for size in shape.split("x")] for shape in problem.split(":")]
        require(max(map(len, shapes)) <= limits.RANK, f"a tensor may have {limits.RANK} axes at most")
        return Descriptor(problem, name, {}, shapes)
    numbers, eps, position = {}, None, 0
    while position < len(problem) or not position:
        pair = _PAIR.match(problem, position)
        if pair is None:
            raise InvalidCase(f"'{token[position:][:40]}' is not a key and a whole number, such as ic64")
        if pair[1]:
            eps = float(pair[2])
        else:
            numbers[pair[3]] = int(pair[4])
        position = pair.end()
    return Descriptor(problem.rstrip("_"), name, numbers, [], eps)


def check_form(descriptor: Descriptor, driver: str) -> None:
    if driver in _SHAPE_COUNTS:
        example = "2x3x4" if _SHAPE_COUNTS[driver] == (1,) else "2x3:3x4" if driver == "matmul" else "2x3:2x1"
        require(len(descriptor.shapes) in _SHAPE_COUNTS[driver], f"a {driver} descriptor reads like {example}")
        return
    require(not descriptor.shapes, f"a {driver} descriptor has keys and numbers, such as mb2ic64")
    for key in sorted({*descriptor.numbers, *(() if descriptor.eps is None else ("eps",))} - _KEYS[driver]):
        raise InvalidCase(f"{driver} has no key '{key}'")
    for key in sorted(_KEYS[driver] & {"ic", "oc"}):
        require(descriptor.numbers.get(key), f"{key} is missing or 0")


def possible_drivers(descriptor: Descriptor) -> set[str]:
    """Those whose problem it could be. A deconvolution is suspected only where a stride enlarges the image."""
    numbers, shapes = descriptor.numbers, descriptor.shapes
    if not shapes:
        if not any(key[0] == "k" for key in numbers):
            return {"ip" if "oc" in numbers else "bnorm"}
        if "oc" not in numbers:
            return {"pool"}
        enlarges = any(numbers.get(f"s{a}", 1) > 1 and numbers.get(f"o{a}", 0) > numbers.get(f"i{a}", 0) for a in "dhw")
        return {"conv", "deconv"} if enlarges else {"conv"}
    if len(shapes) == 1:
        return {"softmax", "eltwise", "lnorm"}
    first, second = shapes[:2]
    pairs = list(zip(first, second, strict=False))
    fits = {
        "matmul": len(first) == len(second) > 1 and first[-1] == second[-2],
        "binary": len(first) >= len(second) and all(a == b or 1 in (a, b) for a, b in pairs),
        "reduction": len(first) >= len(second) and all(b in (a, 1) for a, b in pairs) and first != second,
    }
    return {driver for driver, does_fit in fits.items() if does_fit and len(shapes) in _SHAPE_COUNTS[driver]}


def _axes_of(used: str) -> str:
    """Whose keys each spatial axis takes."""
    require(used not in ("dh", "dw"), "with d, give both h and w or neither")
    return {"d": "ddd", "h": "hh"}.get(used, used)


def spatial_sizes(descriptor: Descriptor) -> list[int]:
    used = "".join(axis for axis in "dhw" if descriptor.numbers.get(f"i{axis}"))
    return [descriptor.numbers[f"i{axis}"] for axis in _axes_of(used)]


def windows(descriptor: Descriptor, *, transposed: bool = False) -> list[Window]:
    """For a deconvolution, those of the convolution that it is the transpose of."""
    numbers = descriptor.numbers
    kinds = "iokpd" if "oc" in numbers else "iokp"  # a pool's dilation alone makes no axis
    used = "".join(
        axis for axis in "dhw" if any(numbers.get(kind + axis) for kind in kinds) or numbers.get(f"s{axis}", 1) != 1
    )
    require(used, "it needs a spatial size and a kernel, such as ih14kh3")
    return [_window(numbers, axis, transposed) for axis in _axes_of(used)]


def _window(numbers: dict[str, int], axis: str, transposed: bool) -> Window:
    size, output, kernel = (numbers.get(kind + axis, 0) for kind in "iok")
    stride, before, dilation = numbers.get(f"s{axis}", 1), numbers.get(f"p{axis}"), numbers.get(f"d{axis}", 0) + 1
    for kind, value in (("i", size), ("k", kernel), ("s", stride)):
        if not value:
            raise InvalidCase(f"{kind}{axis} is missing or 0")
    extent = (kernel - 1) * dilation + 1
    if not output:
        before = before or 0
        if transposed:
            output = (size - 1) * stride + extent - 2 * before
        else:
            output = _truncated(size - extent + 2 * before, stride) + 1
        require(output > 0, f"these sizes leave no output along {axis}")
    if transposed:
        size, output = output, size
    if before is None:
        before = _truncated((output - 1) * stride + extent - size, 2)
    return Window(size, kernel, stride, dilation, before, output)


def _truncated(dividend: int, divisor: int) -> int:
    return dividend // divisor if dividend >= 0 else -(-dividend // divisor)


def regenerated(descriptor: Descriptor, driver: str) -> str:
    """The descriptor as benchdnn prints it, which is what `--match` sees."""
    numbers, name = descriptor.numbers, f"n{descriptor.name}" if descriptor.name else ""
    if driver not in ("conv", "deconv", "pool"):
        return descriptor.problem.replace("_", "") + ("_" if descriptor.shapes and name else "") + name
    axes = windows(descriptor, transposed=driver == "deconv")
    shown = list(zip("dhw"[-len(axes) :], axes[:1] if len(set(axes)) == 1 else axes, strict=False))

    def plain(key: str, default: int | None = None) -> str:
        return "" if numbers.get(key, default) == default else f"{key}{numbers[key]}"

    def spatial(kind: str, field: str, default: int | None = None, less: int = 0) -> str:
        is_default = all(getattr(axis, field) == default for axis in axes)
        return "" if is_default else "".join(f"{kind}{letter}{getattr(axis, field) - less}" for letter, axis in shown)

    size, output = ("output", "size") if driver == "deconv" else ("size", "output")
    parts = [plain("g"), plain("mb", 2), plain("ic"), spatial("i", size), plain("oc"), spatial("o", output)]
    parts += [spatial("k", "kernel"), spatial("s", "stride", 1), spatial("p", "before"), spatial("d", "dilation", 1, 1)]
    return "".join(parts) + name
