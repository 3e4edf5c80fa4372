"""The dataset headers of the Arm Compute Library's tests."""

import math
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from opvet.core.errors import InvalidCase, require
from opvet.core.importer import Entry, Importer, Reading
from opvet.importers.layers import Layer, Window, convolution, gemm, pool, shaped, with_bias
from opvet.operators.common import broadcast
from opvet.suite.decoding import first_text, read_text
from opvet.suite.expressions import expression
from opvet.suite.sweeps import id_text

_NOT_CODE = re.compile(r'//.*|/\*(?!\.h\b)(?s:.*?)(?:\*/|(\Z))|"(?:[^"\\\n]|\\.)*"|(?m:^[ \t]*(?:\|[ \t]*$|#.*))')
_LANDMARK = re.compile(
    r"\b(?:class|struct)\s+(\w+)(?:\s+final)?\s*:\s*(?:public\s+)?(?:\w+::)*(\w+)|(\bvoid\s+)?\badd_config\s*\("
)
_CONDITIONAL = re.compile(r"\s*#\s*(if\w*|elif\w*|else|endif)\b(?:[\s(]*(0|1|false|true)[\s)]*(?:$|/[/*]))?")
_NUMBER = re.compile(r"(?<![\w.])((?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)[uUlLfF]*")
_LONGEST_CALL = 4000

Sizes = list[int]  # fastest axis first, as written


class Sliding(NamedTuple):
    """A PadStrideInfo. Pairs are y, then x."""

    strides: tuple[int, int] = (1, 1)
    before: tuple[int, int] = (0, 0)
    after: tuple[int, int] = (0, 0)
    rounds_up: bool = False

    def windows(self, source: Sizes, kernel: Sizes, dilation: Sizes) -> list[Window]:
        require(len(kernel) == len(dilation) == 2, "a kernel or a dilation has two sizes")
        windows = []
        for axis, written in enumerate((1, 0)):
            size, stride = _size(source, written), self.strides[axis]
            window = Window(size, kernel[written], stride, dilation[written], self.before[axis], 0)
            room = size + self.before[axis] + self.after[axis] - window.extent
            windows.append(window._replace(output=max(1, (room + (stride - 1) * self.rounds_up) // stride + 1)))
        return windows


class Arguments:
    """Those of a call, sorted by kind. Every dataset takes each kind in a fixed order."""

    def __init__(self, values: list[Any]) -> None:
        self.shapes: list[Sizes] = []
        self.numbers: list[Any] = []
        self.words: list[Any] = []
        self.sliding, self.pooling = Sliding(), None
        for value in values:
            kind, *rest = value if isinstance(value, list) and value else [None]
            if kind in ("TensorShape", "Size2D", ""):
                are_sizes = rest and all(type(size) is int and size > 0 for size in rest)
                require(are_sizes, "sizes are whole numbers from 1 up")
                self.shapes.append(value[1:])
            elif kind == "PadStrideInfo":
                self.sliding = _sliding(rest)
            elif kind == "PoolingLayerInfo":
                self.pooling = Arguments(rest)
            else:
                require(kind is None, f"opvet cannot read a {kind} here")
                (self.words if isinstance(value, str | bool) else self.numbers).append(value)

    def take(self, form: str, shapes: tuple[int, ...], numbers: int = 0) -> None:
        is_whole = len(self.shapes) in shapes and len(self.numbers) == numbers and not self.words
        are_numbers = all(type(number) in (int, float) for number in self.numbers)
        require(is_whole and are_numbers, f"expected add_config({form})")


def _sliding(values: list[Any]) -> Sliding:
    rounding = values.pop() if values and isinstance(values[-1], str) else "FLOOR"
    is_sound = len(values) in (0, 1, 2, 3, 4, 6) and all(type(value) is int and value >= 0 for value in values)
    require(is_sound and rounding in ("FLOOR", "CEIL"), "PadStrideInfo takes 2 strides, 2 or 4 pads and a rounding")
    x, y, *pads = values + [1, 1, 0, 0][len(values) :]
    require(x and y, "a stride cannot be 0")
    left, right, top, bottom = pads if len(pads) == 4 else (pads[0], pads[0], pads[1], pads[1])
    return Sliding((y, x), (top, left), (bottom, right), rounding == "CEIL")


def _size(shape: Sizes, axis: int) -> int:
    return shape[axis] if axis < len(shape) else 1


class Contradiction(InvalidCase):
    """The header states another output than its other arguments give."""

    def __init__(self, layer: Layer, stated: Sizes) -> None:
        ours = ", ".join(map(str, layer.output["shape"][::-1]))
        super().__init__(f"the header states an output of ({', '.join(map(str, stated))}), but the rest gives ({ours})")
        self.layer = layer


def _checked(layer: Layer, stated: Sizes, axes: int) -> Layer:
    """Beyond the first `axes`, ACL may split one axis into several."""
    ours = layer.output["shape"][::-1]
    if math.prod(ours) != math.prod(stated) or any(_size(ours, i) != _size(stated, i) for i in range(axes)):
        raise Contradiction(layer, stated)
    return layer


def _product(a: Sizes, b: Sizes) -> Layer:
    require(a[0] == _size(b, 1), f"A and B differ in K: {a[0]} and {_size(b, 1)}")
    left, right = ([*shape, 1][: max(len(shape), 2)][::-1] for shape in (a, b))
    result = shaped(*broadcast(tuple(left[:-2]), tuple(right[:-2])), left[-2], right[-1])
    return Layer("batched", "MatMul", {"A": shaped(*left), "B": shaped(*right)}, {}, result)


def _matmul(given: Arguments) -> Layer:
    given.take("A, B, dst", (3,))
    return _checked(_product(*given.shapes[:2]), given.shapes[2], 2)._replace(name="")


def _gemm(given: Arguments) -> Layer:
    if not given.shapes and len(given.numbers) == 5:
        m, n, k, *scales = given.numbers
        given = Arguments([["", k, m], ["", n, k], ["", n, m], ["", n, m], *scales, *given.words])
    given.take("A, B, C, dst, alpha, beta) or add_config(m, n, k, alpha, beta", (4,), 2)
    (a, b, c, result), (alpha, beta) = given.shapes, given.numbers
    layer = _product(a, b)
    if math.prod(b[2:]) > 1:
        reason = "" if (alpha, beta) == (1, 0) else "no ONNX operator scales or adds to a batch of matrix products"
        return _checked(layer, result, 1).refused(reason)
    layer = gemm("", math.prod(a[1:]), a[0], b[0], alpha=alpha, beta=beta)
    layer.inputs["C"] = shaped(math.prod(c[1:]), c[0]) if c[1:] else shaped(*c)
    return _checked(layer, result, 1)


def _gemm_lowp(given: Arguments) -> Layer:
    """The offsets are added, so they are zero points negated. A negative one needs a signed tensor."""
    given.take("A, B, dst, a_offset, b_offset", (3,), 2)
    a, b, result = given.shapes
    layer = _checked(_product(a, b), result, 1)._replace(name="", op="MatMulInteger")
    for name, offset in zip("AB", given.numbers, strict=True):
        layer.inputs[name]["dtype"] = "int8" if offset > 0 else "uint8"
        layer.inputs[f"{name.lower()}_zero_point"] = {"values": -offset}
    return layer


def _convolution(given: Arguments) -> Layer:
    given.take("src, weights, bias, dst, PadStrideInfo", (4, 5))
    source, weights, bias, result, dilation = [*given.shapes, [1, 1]][:5]
    reads, writes = _size(source, 2), _size(weights, 3)
    groups, rest = divmod(reads, _size(weights, 2))
    require(not rest, f"the weights read {_size(weights, 2)} channels, which does not divide the input's {reads}")
    windows = given.sliding.windows(source, [weights[0], _size(weights, 1)], dilation)
    layer = convolution("", math.prod(source[3:]), reads, writes, groups, windows)
    layer.inputs["B"] = shaped(math.prod(bias))
    return _checked(layer, result, 3)


def _depthwise(given: Arguments) -> Layer:
    """ACL's tests choose the multiplier elsewhere, so it is 1. Old headers give weights and a result instead."""
    given.take("src, kernel, PadStrideInfo", (2, 3, 4))
    source, kernel, *rest = given.shapes
    is_old = len(kernel) > 2 or (rest and len(rest[-1]) > 2)
    channels = _size(source, 2)
    writes = max(_size(kernel, 2), channels)
    windows = given.sliding.windows(source, kernel[:2], [1, 1] if is_old or not rest else rest[0])
    layer = with_bias(convolution("", math.prod(source[3:]), channels, writes, channels, windows), writes)
    return (_checked(layer, rest[-1], 3) if is_old and rest else layer)._replace(name="")


def _fully_connected(given: Arguments) -> Layer:
    given.take("src, weights, bias, dst", (4,))
    source, weights, bias, result = given.shapes
    batch, rest = divmod(math.prod(source), weights[0])
    require(not rest, f"the weights read {weights[0]} values, which does not divide the input's {math.prod(source)}")
    layer = with_bias(gemm("", batch, weights[0], _size(weights, 1), transB=1), math.prod(bias))
    return _checked(layer, result, 1)._replace(name="")


def _pooling(given: Arguments) -> Layer:
    given.take("src, PoolingLayerInfo", (1, 2))
    source, info = given.shapes[0], given.pooling
    if info is None or info.words[:1] not in (["MAX"], ["AVG"], ["L2"]):
        raise InvalidCase("expected a PoolingLayerInfo of MAX, AVG or L2")
    kind, batch, channels = info.words[0], math.prod(source[3:]), _size(source, 2)
    op = {"MAX": "MaxPool", "AVG": "AveragePool", "L2": "LpPool"}[kind]
    require(all(type(size) is int and size > 0 for size in info.numbers), "a pool's size is a whole number from 1 up")
    if info.numbers or info.shapes:
        kernel = info.shapes[0] if info.shapes else info.numbers * 2
        windows = info.sliding.windows(source, kernel, [1, 1])
        excludes_padding = next((word for word in info.words if isinstance(word, bool)), False)
        counted = {"count_include_pad": int(not excludes_padding)} if kind == "AVG" else {}
        layer = pool(kind.lower(), op, batch, channels, windows, **counted, ceil_mode=0)
        sliding = info.sliding
        overhang = [(w.after - after, w) for w, after in zip(windows, sliding.after, strict=True)]
        # ONNX's ceil_mode drops a last window that starts beyond the input, and ACL keeps it.
        is_kept = all((w.output - 1) * w.stride < w.size + w.before and over < w.stride for over, w in overhang)
        if all(over <= 0 for over, _ in overhang) or (sliding.rounds_up and is_kept):
            layer.attrs.update(pads=[*sliding.before, *sliding.after], ceil_mode=int(sliding.rounds_up and is_kept))
        elif counted.get("count_include_pad"):
            layer = layer.refused("AveragePool would count the part of a window that hangs over the padding")
    else:
        x = shaped(batch, channels, _size(source, 1), source[0])
        layer = Layer(f"global-{kind.lower()}", f"Global{op}", {"X": x}, {}, shaped(batch, channels, 1, 1))
    if kind == "L2":
        layer = layer.refused("ACL's L2 pool averages the squares, and ONNX's LpPool adds them")
    return _checked(layer, given.shapes[1], 3) if given.shapes[1:] else layer


# Each base class, with the words of `--op` that stand for it where a file holds only the calls.
_DATASETS: dict[str, tuple[Callable[[Arguments], Layer], tuple[str, ...]]] = {
    "GEMMDataset": (_gemm, ("gemm",)),
    "MatMulDataset": (_matmul, ("matmul",)),
    "BatchMatMulDataset": (_matmul, ()),
    "GEMMLowpDataset": (_gemm_lowp, ("matmulinteger",)),
    "ConvolutionLayerDataset": (_convolution, ("conv",)),
    "DepthwiseConvolutionLayerDataset": (_depthwise, ("depthwise",)),
    "PoolingLayerDataset": (_pooling, ("pool", "maxpool", "averagepool")),
    "FullyConnectedLayerDataset": (_fully_connected, ("fc",)),
}
_OPERATIONS = ("depthwise", "pool", "fc")


def _read(reading: Reading) -> Iterator[Entry]:
    code = _code(reading)
    asked = [base for base, (_, words) in _DATASETS.items() if set(words) & set(reading.ops)]
    name, base = ("dataset", asked[0]) if asked else ("", "")
    bases: dict[str, str] = {}
    line, counted, calls = 1, 0, 0
    for found in _LANDMARK.finditer(code):
        line, counted = line + code.count("\n", counted, found.start()), found.start()
        if found[1]:
            name = found[1]
            base = bases[name] = bases.get(found[2], found[2])
        elif not found[3] and (base in asked or not set(reading.ops) & set(_OPERATIONS)):
            calls += 1
            try:
                require(base, "this call is in no dataset's class; say what it holds, as in `--op gemm`")
                yield _entry(name, base, _arguments(code, found.end()), reading.path, line)
            except InvalidCase as error:
                reading.mistake(reading.path, line, str(error))
    if not calls:
        reading.notice(f"{reading.path}: there are no calls of add_config")


def _code(reading: Reading) -> str:
    """The file without its comments, strings and disabled code, line for line."""

    def blank(found: re.Match[str]) -> str:
        if found[1] is not None:
            reading.mistake(reading.path, found.string.count("\n", 0, found.start()) + 1, "this comment is not closed")
        return found[0] if found[0].lstrip().startswith("#") else " " + "\n" * found[0].count("\n")

    return "\n".join(_compiled_lines(_NOT_CODE.sub(blank, read_text(reading.path)), reading))


def _compiled_lines(code: str, reading: Reading) -> Iterator[str]:
    """Blanks directives, and branches that a constant rules out. A macro may have either value, so both stay."""
    groups: list[tuple[int, bool, bool]] = []  # for each open #if: its line, is it off, was a branch sure to be taken
    off = 0  # how many of them are off
    for number, line in enumerate(code.split("\n"), 1):
        directive = _CONDITIONAL.match(line)
        if directive and (groups or directive[1].startswith("if")):
            word, constant = directive.groups()
            start, was_off, is_settled = (number, False, False) if word.startswith("if") else groups.pop()
            off -= was_off
            if word != "endif":
                groups.append(
                    (start, is_settled or constant in ("0", "false"), is_settled or constant in ("1", "true"))
                )
                off += groups[-1][1]
        yield "" if off or line.lstrip().startswith("#") else line
    for start, is_off, _ in groups:
        if is_off:
            reading.mistake(reading.path, start, "this #if has no #endif")


def _arguments(code: str, start: int) -> str:
    depth = 1
    for bracket in re.finditer(r"[(){};]", code[start : start + _LONGEST_CALL]):
        require(bracket[0] != ";", "a bracket of this add_config is not closed")
        depth += 1 if bracket[0] in "({" else -1
        if not depth:
            return code[start : start + bracket.start()]
    raise InvalidCase("this add_config does not end")


def _entry(name: str, base: str, text: str, file: Path, line: int) -> Entry:
    text = " ".join(_NUMBER.sub(r"\1", text).split())
    text = re.sub(r"\b(?:\w+::)+(\w+)(?![\w:]|\s*[({])", r"'\1'", text)
    text = re.sub(r"\s*([,(){}])\s*", r"\1", re.sub(r"\b(?:\w+::)+", "", text))
    if base not in _DATASETS:
        test = {
            "name": name,
            "op": base.removesuffix("Dataset") or base,
            "unsupported": f"opvet cannot import a {base}",
        }
        return Entry(test, file, line, {"label": _label(text)})
    try:
        layer = _DATASETS[base][0](Arguments(_evaluated(text)))
    except Contradiction as error:
        if "PrePadding" not in name:
            raise
        layer = error.layer.refused(f"{error}; ACL's test pads the input first")
    return layer._replace(name=f"{name}-{layer.name}".strip("-")).entry(_label(text), file, line)


def _evaluated(text: str) -> list[Any]:
    """A call or a braced list becomes a list that starts with its name, which a suite's expressions can work out."""
    closers: list[str] = []

    def bracket(found: re.Match[str]) -> str:
        if found[0] in ")}":
            return closers.pop()
        is_grouping = found[0] == "("
        closers.append(")" if is_grouping else "]")
        return "(" if is_grouping else f"['{found[0][:-1]}',"

    listed = re.sub(r"\w*[({]|[)}]", bracket, text)
    try:
        return expression(f"[{listed}]")({})
    except InvalidCase:
        raise InvalidCase(f"the arguments must be constants, separated by commas: {text[:120]}") from None


def _label(text: str) -> str:
    """The arguments in brief, such as 21x13-33x21-1.0."""
    text = re.sub(r"(?<=\d),(?=\d)(?=[^(){}]*[)}])", "x", text.replace("'", ""))
    return id_text(re.sub(r"(?:\w*[({]|[)},])+", "-", text).strip("-"))[:160]


def _recognises(path: Path) -> bool:
    text = first_text(path)
    is_header = path.name.endswith("Dataset.h") and path.is_file()
    return is_header or bool(re.search(r"(?m)^(?!\s*#)[^`\n]{0,200}\badd_config\s*\([\s|]*(TensorShape|[{\d])", text))


IMPORTERS = [Importer("acl", _read, _recognises, operations=_OPERATIONS)]
