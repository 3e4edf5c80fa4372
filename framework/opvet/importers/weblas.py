"""The JSON test specs of weblas."""

import json
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from opvet.cases.mistakes import brief, unknown_key
from opvet.core.errors import InvalidCase, Mistake, SuiteError, require
from opvet.core.importer import Entry, Importer, Reading
from opvet.importers.layers import Layer, Window, gemm, pool, with_bias
from opvet.suite.decoding import first_text, read_text
from opvet.suite.sweeps import id_text

_OPERATORS = {"sscal": "affine", "sclmp": "clip", "sgemm": "gemm", "sdwns": "maxpool"}
_DEFAULTS: dict[str, dict[str, float]] = {
    "sscal": {"a": 1, "b": 0},
    "sclmp": {"a": 0, "b": 1},
    "sgemm": {"alpha": 1, "beta": 1},
    "sdwns": {"factor": 2, "stride": 2},
}
_NOT_SPACE = re.compile(r"\S")


def _read(reading: Reading) -> Iterator[Entry]:
    specs = list(_specs(reading))
    operation = _operation(reading, [spec for _, spec in specs])
    for line, spec in specs if operation else ():
        try:
            layer, label = _layer(operation, spec)
            yield layer.entry(label, reading.path, line)
        except InvalidCase as error:
            reading.mistake(reading.path, line, str(error))


def _specs(reading: Reading) -> Iterator[tuple[int, Any]]:
    """Each item of the list with its line. They are JavaScript at heart, so a trailing comma is allowed."""
    text = re.sub(r"(?m)^[ \t]*\|[ \t]*$", "", read_text(reading.path))
    text = re.sub(r",(?=\s*[\]}])", " ", text)
    start = re.search(r"(?m)^[ \t]*\[(?=\s*[{\]])", text)
    if start is None:
        message = 'a weblas spec is a list such as [{"in": [{"shape": [2, 3]}]}]'
        raise SuiteError([Mistake(f"{reading.path}:1", message)])
    if title := text[: start.start()].strip():
        require("{" not in title, "there is a case before the start of the list")
        reading.notice(f"{reading.path}:1: passed over as a title: {title.splitlines()[0][:80]}")

    def after_space(position: int) -> int:
        found = _NOT_SPACE.search(text, position)
        return found.start() if found else len(text)

    decoder = json.JSONDecoder(object_pairs_hook=_without_repeats, parse_float=_number)
    position, counted, line = after_space(start.end()), 0, 1
    try:
        while not text.startswith("]", position):
            line, counted = line + text.count("\n", counted, position), position
            spec, end = decoder.raw_decode(text, position)
            yield line, spec
            position = after_space(end)
            if not text.startswith((",", "]"), position):
                raise json.JSONDecodeError("Expecting ',' or ']'", text, position)
            position = after_space(position + (text[position] == ","))
        if after_space(position + 1) < len(text):
            raise json.JSONDecodeError("Extra data", text, after_space(position + 1))
    except json.JSONDecodeError as error:
        raise SuiteError([Mistake(f"{reading.path}:{error.lineno}", f"not valid JSON: {error.msg}")]) from None
    except (ValueError, RecursionError) as error:
        raise SuiteError([Mistake(f"{reading.path}:{line}", f"not valid JSON: {error}")]) from None


def _number(text: str) -> float:
    """JavaScript has one kind of number, so 64.0 is a size too."""
    number = float(text)
    return int(number) if number.is_integer() and abs(number) < 2**53 else number


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    require(len(dict(pairs)) == len(pairs), "a key is given twice")
    return dict(pairs)


def _operation(reading: Reading, specs: list[Any]) -> str:
    """Nothing if the file is passed over."""
    path = Path(os.path.abspath(reading.path))
    placed = [name for name in _DEFAULTS if path.parent.name.lower() == name]
    placed = placed or [name for name in _DEFAULTS if name in path.stem.lower()]
    named = [name for name in _DEFAULTS if name in reading.ops]
    if reading.in_tree and placed and named:
        return placed[0] if placed[0] in named else ""
    hinted = [name for name, op in _OPERATORS.items() if op in reading.ops]
    fits = {name: sum(_fits(name, spec) for spec in specs) for name in _DEFAULTS}
    possible = named or placed or hinted or [name for name, count in fits.items() if count == max(fits.values())]
    choices = " or ".join(possible)
    require(len(possible) == 1, f"the spec does not say whether it is {choices}; say which with `--op` or `op:`")
    return possible[0]


def _fits(operation: str, spec: Any) -> bool:
    try:
        _layer(operation, spec)
    except InvalidCase:
        return False
    return True


def _numbers(written: Any, defaults: dict[str, Any], what: str) -> dict[str, Any]:
    require(isinstance(written, dict), f"{what} is an object, not {brief(written)}")
    for key, value in written.items():
        if key not in defaults:
            raise InvalidCase(unknown_key(key, list(defaults)))
        is_number = type(value) in (int, float) and abs(value) < 1e38 and math.isfinite(value)
        require(is_number or defaults[key] is None, f"{key} is a number, not {brief(value)}")
    return defaults | written


def _layer(operation: str, spec: Any) -> tuple[Layer, str]:
    spec = _numbers(spec, {"in": None, "arg": None}, "a case")
    arg = _numbers({} if spec["arg"] is None else spec["arg"], _DEFAULTS[operation], "arg")
    counts = (2, 3) if operation == "sgemm" else (1,)
    is_listed = isinstance(spec["in"], list) and len(spec["in"]) in counts
    require(is_listed, f'{operation} takes {" or ".join(map(str, counts))} tensor(s) under "in"')
    tensors = [_numbers(each, {"shape": None, "a": 1, "b": 0}, "a tensor") for each in spec["in"]]
    shapes = [each["shape"] for each in tensors]
    for shape in shapes:
        is_shape = isinstance(shape, list) and shape and all(type(size) is int and 0 < size < 2**48 for size in shape)
        require(is_shape, f"a shape is a list such as [2, 3], not {brief(shape)}")

    layer = _shaped_layer(operation, shapes, arg)
    parts = ["x".join(map(str, shape)) for shape in shapes]
    for position, (keys, tensor) in enumerate(zip(layer.inputs.values(), tensors, strict=False)):
        low, high = sorted((tensor["b"], tensor["a"] + tensor["b"]))
        keys["data"] = {"uniform": [low, high]}
        parts[position] += "" if (low, high) == (0, 1) else f"_from{low:g}to{high:g}"
    return layer, id_text("-".join([*parts, *(f"{name}{value:g}" for name, value in arg.items())]))


def _shaped_layer(operation: str, shapes: list[list[int]], arg: dict[str, Any]) -> Layer:
    x = shapes[0]
    if operation == "sscal":
        return Layer("sscal", "Affine", {"X": {"shape": x}}, {"alpha": arg["a"], "beta": arg["b"]}, {"shape": x})
    if operation == "sclmp":
        inputs = {"input": {"shape": x}, "min": {"values": arg["a"]}, "max": {"values": arg["b"]}}
        return Layer("sclmp", "Clip", inputs, {}, {"shape": x})
    if operation == "sgemm":
        require(len(x) == len(shapes[1]) == 2, "sgemm takes matrices")
        require(x[1] == shapes[1][0], f"the matrices differ in K: {x[1]} and {shapes[1][0]}")
        layer = gemm("sgemm", x[0], x[1], shapes[1][1], **arg)
        return with_bias(layer, *shapes[2]) if shapes[2:] else layer
    factor, stride = arg["factor"], arg["stride"]
    require(len(x) == 3, "sdwns takes a shape of [height, width, channels]")
    require(factor % 1 == stride % 1 == 0 and min(factor, stride) > 0, "factor and stride are whole numbers from 1 up")
    require(factor <= min(x[:2]), "the window is larger than the image")
    windows = [Window(size, int(factor), int(stride), 1, 0, int((size - factor) // stride) + 1) for size in x[:2]]
    return pool("sdwns", "MaxPool", 1, x[2], windows)


def _recognises(path: Path) -> bool:
    is_so_placed = path.suffix.lower() == ".json" and path.absolute().parent.name in _DEFAULTS
    return is_so_placed or bool(re.search(r'"in"\s*:\s*\[[^\]]*"shape"', first_text(path, 1 << 12)))


IMPORTERS = [Importer("weblas", _read, _recognises, operations=tuple(_DEFAULTS))]
