"""The traits of a case that may tell failing ones from passing ones, and how each is put into words."""

import re
from collections.abc import Callable, Collection, Hashable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from opvet.cases.attributes import TYPE_CODES
from opvet.core.result import Input, Result
from opvet.core.signature import DTYPE_OF_ONNX_TYPE
from opvet.numerics.formats import DTYPES, NAMES, is_float

_VARIABLE = re.compile(r"([^\W\d]+?)(-?\d{1,18})")
_WORD_START = re.compile(r"-(?=[^\W\d])")  # a hyphen before a digit is a sign
_MOST_INPUTS = 12
FLOATS_OF_16_BITS = frozenset({"float16", "bfloat16"})


class Trait(NamedTuple):
    """`form` has {} where the values go, unless the trait is merely there or not."""

    part: str  # the one of PARTS that finds it
    lead: str  # the word that goes before it in a condition
    form: str
    obscurity: float  # of two traits that tell cases apart equally well, the less obscure is named
    size: str = ""  # its name, if it is a size that can be compared
    absence: str = ""  # the words for a case that lacks it, if that is worth saying
    most: int = 3  # how many of its values one clause may list
    is_length: bool = False  # whether being a multiple of something may matter


Traits = dict[Trait, Hashable]
Found = Iterator[tuple[Trait, Hashable]]

DTYPE = Trait("type", "", "{}", 0.5, most=4)
FAMILY = Trait("type", "", "{} types", 0.55, most=1)
_WIDTH = Trait("type", "", "{} types", 0.56, most=1)
_SIGN = Trait("type", "", "{} types", 0.57, most=1)
_OPSET = Trait("origin", "at", "opset {}", 1.0)
TEST = Trait("origin", "in", "the test {}", 1.2, most=1)  # a list of tests is no condition
EMPTY = Trait("inputs", "with", "an empty tensor", 0.6)


def traits_of(result: Result, parts: Collection[str] | None = None) -> Traits:
    found: Traits = {}
    for part in PARTS if parts is None else parts:
        found.update(PARTS[part](result))
    return found


@lru_cache(maxsize=64)
def _of_dtype(name: str) -> Traits:
    if name not in DTYPES or name == "bool":
        return {DTYPE: name}
    family, bits = "floating-point" if is_float(DTYPES[name]) else "integer", re.findall(r"\d+", name)[0]
    signs = {_SIGN: "unsigned" if name[0] == "u" else "signed integer"} if family == "integer" else {}
    return {DTYPE: name, FAMILY: family, _WIDTH: f"{bits}-bit {family}", **signs}


def _of_attributes(result: Result) -> Found:
    for name, value in result.attrs.items():
        if isinstance(value, list | tuple) and all(type(each) in (int, float, str) for each in value):
            yield from _of_setting("attrs", name, tuple(value))
        elif name in TYPE_CODES and type(value) is int and value in DTYPE_OF_ONNX_TYPE:
            yield from _of_setting("attrs", name, NAMES[DTYPE_OF_ONNX_TYPE[value]])
        elif type(value) in (int, float, str, bool):
            yield from _of_setting("attrs", name, value)


@lru_cache(maxsize=4096, typed=True)
def _of_setting(part: str, name: str, value: Any) -> list[tuple[Trait, Hashable]]:
    """Of an attribute, or of a small input whose values the test gives."""
    values, name = value if isinstance(value, tuple) else (value,), _literal(name)
    numbers = [each for each in values if type(each) is int]
    shown = ", ".join(f"{each:g}" if isinstance(each, float) else str(each)[:40] for each in values[:8])
    is_list = isinstance(value, tuple) and (part == "attrs" or len(values) != 1)
    is_size = bool(numbers) and not is_list
    exact = Trait(part, "with", f"{name}={{}}", 0.9 if is_list else 0.65, name * is_size, most=1 if is_list else 3)
    found: list[tuple[Trait, Hashable]] = [(exact, numbers[0] if is_size else f"[{shown}]" if is_list else shown)]
    if part == "attrs":
        found.append((Trait(part, "with", name, 0.75, absence=f"no {name}"), True))
    facts = {
        f"negative {name}": any(each < 0 for each in numbers),
        f"{name} above 1": is_list and any(each > 1 for each in numbers),
        f"{name} other than 0": is_list and name.endswith("pads") and any(numbers),
    }
    return found + [(Trait(part, "with", words, 0.7), True) for words, holds in facts.items() if holds]


def _of_inputs(result: Result) -> Found:
    for position, tensor in enumerate(result.inputs[:_MOST_INPUTS]):
        is_given = tensor.data == "given"
        yield from _of_input(tensor if is_given else tensor._replace(values=None), position == 0, result.dtype)


@lru_cache(maxsize=4096)
def _of_input(tensor: Input, is_first: bool, main_dtype: str) -> list[tuple[Trait, Hashable]]:
    name, shape = _literal(tensor.name), tensor.shape
    found: list[tuple[Trait, Hashable]] = [
        (Trait("inputs", "when", f"{name} has rank {{}}", 0.95, f"{name}'s rank"), len(shape))
    ]
    if not is_first:
        found.append((Trait("inputs", "with", f"the input {name}", 0.7, absence=f"no input {name}"), True))
    if tensor.dtype != main_dtype:
        found.append((Trait("inputs", "when", f"{name} is {{}}", 0.75), tensor.dtype))
    if tensor.values is not None:
        found += _of_setting("inputs", tensor.name, tensor.values)
    elif 0 in shape:
        found.append((EMPTY, True))
    else:
        for axis, size in enumerate(shape):
            words = f"the last axis of {name}" if axis == len(shape) - 1 else f"axis {axis} of {name}"
            found.append((Trait("inputs", "when", f"{words} is {{}}", 1.3, words, is_length=True), size))
    if tensor.constant:
        found.append((Trait("inputs", "with", f"a constant {name}", 0.7), True))
    if tensor.layout:
        found.append((Trait("inputs", "when", f"{name} is laid out {{}}", 0.7), tensor.layout))
        found.append((Trait("inputs", "with", "an input that is not row-major", 0.75), True))
    if tensor.data not in ("", "given"):
        found.append((Trait("inputs", "when", f"{name} is drawn as {{}}", 1.0, most=1), tensor.data))
        found += [(Trait("inputs", "with", "special values", 0.7), True)] * ("special" in tensor.data)
    return found


def _of_id(result: Result) -> Found:
    """A test's variables, which its cases' ids spell out."""
    label = result.id.partition("[")[2].removesuffix("]").removesuffix(result.dtype).removesuffix("-")
    for word in _WORD_START.split(label) if label else ():
        if word not in DTYPES and not word.endswith(result.op):
            yield _of_word(word)


@lru_cache(maxsize=4096)
def _of_word(word: str) -> tuple[Trait, Hashable]:
    if match := _VARIABLE.fullmatch(word):
        return Trait("id", "when", f"{match[1]} is {{}}", 0.8, match[1], is_length=True), int(match[2])
    return Trait("id", "for", _literal(word), 0.9), True


def _literal(text: str) -> str:
    return text.replace("{}", "{ }")[:60]


PARTS: dict[str, Callable[[Result], Any]] = {
    "type": lambda result: _of_dtype(result.dtype),
    "attrs": _of_attributes,
    "inputs": _of_inputs,
    "id": _of_id,
    "origin": lambda result: {_OPSET: result.opset, TEST: result.test},
}
