"""Variables and arithmetic in suites. Python parses an expression, but only the nodes listed here run."""

import ast
import keyword
import operator
import re
import warnings
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

from opvet.cases import limits
from opvet.core.dtypes import parse_dtype
from opvet.core.errors import InvalidCase, KeyPath, suggest
from opvet.numerics.formats import NAMES

Variables = Mapping[str, Any]
Evaluate = Callable[[Variables], Any]

VARIABLE_NAME = re.compile(r"[^\W\d]\w*")


def _power(base: Any, exponent: Any) -> Any:
    if isinstance(base, int) and abs(exponent) * (abs(base).bit_length() - 1) > limits.INTEGER_BITS:
        raise OverflowError
    return base**exponent


def _divide(dividend: Any, divisor: Any) -> Any:
    is_whole = isinstance(dividend, int) and isinstance(divisor, int) and dividend % divisor == 0
    return dividend // divisor if is_whole else dividend / divisor


def _equal(left: Any, right: Any) -> bool:
    if isinstance(left, str) != isinstance(right, str) and left is not None and right is not None:
        raise TypeError(f"{left!r} can never equal {right!r}")
    return left == right


_ARITHMETIC: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: _divide,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: _power,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
_COMPARISONS: dict[type, Callable[[Any, Any], bool]] = {
    ast.Eq: _equal,
    ast.NotEq: lambda left, right: not _equal(left, right),
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.In: lambda item, items: item in items,
    ast.NotIn: lambda item, items: item not in items,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {"min": min, "max": max, "abs": abs, "len": len}
_CONSTANTS = {"true": True, "false": False, "null": None}


@lru_cache(maxsize=4096)
def expression(text: str) -> Evaluate:
    """Compiles an expression, in which `$` before a name is optional."""
    source = text.replace("$", "").strip()
    if VARIABLE_NAME.fullmatch(source):
        return _variable(source)
    if len(source) > limits.EXPRESSION_LENGTH:
        raise InvalidCase(f"an expression may have {limits.EXPRESSION_LENGTH} characters at most")
    if re.search(r"\b0[xXoObB]", source):
        raise InvalidCase(f"'{text}' is ambiguous: write numbers in decimal, and a shape as a list")
    try:
        with warnings.catch_warnings(action="ignore"):
            compiled = _compile(ast.parse(source, mode="eval").body, text)
    except (SyntaxError, RecursionError, MemoryError, UnicodeError):
        raise InvalidCase(f"'{text}' is not a number, a variable or an expression{_hint(source)}") from None

    def evaluate(variables: Variables) -> Any:
        try:
            return compiled(variables)
        except OverflowError:
            raise InvalidCase(f"'{text}' is too large") from None
        except InvalidCase:
            raise
        except (ArithmeticError, TypeError, LookupError, ValueError) as error:
            raise InvalidCase(f"'{text}' cannot be worked out: {error}") from None

    return evaluate


def _hint(source: str) -> str:
    if source.count("(") != source.count(")"):
        return "; inside [...] or {...} a comma ends the value, so write a shape as [2, 3] and quote a call"
    if re.fullmatch(r"\d+:\d+", source):
        return "; for a range of values write {range: [first, last]}"
    if reserved := [word for word in VARIABLE_NAME.findall(source) if keyword.iskeyword(word)]:
        return f"; if '{reserved[0]}' is a variable, rename it"
    return ""


def _variable(name: str) -> Evaluate:
    def look_up(variables: Variables) -> Any:
        try:
            return variables[name]
        except KeyError:
            if name in _CONSTANTS:
                return _CONSTANTS[name]
            raise InvalidCase(f"unknown variable '{name}'{suggest(name, variables)}") from None

    return look_up


def _compile(node: ast.expr, text: str) -> Evaluate:
    def parts(*nodes: ast.expr) -> list[Evaluate]:
        return [_compile(child, text) for child in nodes]

    match node:
        case ast.Constant(value=int() | float() | str() | None as value):
            return lambda variables: value
        case ast.Name(id=name):
            return _variable(name)
        case ast.List(elts=elements) | ast.Tuple(elts=elements):
            items = parts(*elements)
            return lambda variables: [item(variables) for item in items]
        case ast.BinOp(left=left, op=sign, right=right) if type(sign) in _ARITHMETIC:
            return _arithmetic(_ARITHMETIC[type(sign)], parts(left, right))
        case ast.UnaryOp(op=ast.Not(), operand=operand):
            (negated,) = parts(operand)
            return lambda variables: not negated(variables)
        case ast.UnaryOp(op=prefix, operand=operand) if type(prefix) in _ARITHMETIC:
            return _arithmetic(_ARITHMETIC[type(prefix)], parts(operand))
        case ast.BoolOp(op=connective, values=values):
            combine, terms = (all if isinstance(connective, ast.And) else any), parts(*values)
            return lambda variables: combine(term(variables) for term in terms)
        case ast.Compare(left=left, ops=signs, comparators=rest) if all(type(s) in _COMPARISONS for s in signs):
            is_dtype = isinstance(left, ast.Name) and left.id == "dtype"
            for word in (each for side in rest for each in ast.walk(side)) if is_dtype else ():
                if isinstance(word, ast.Constant) and isinstance(word.value, str):
                    word.value = NAMES[parse_dtype(word.value)]
            sides = parts(left, *rest)
            links = [(_COMPARISONS[type(s)], a, b) for s, a, b in zip(signs, sides, sides[1:], strict=False)]
            return lambda variables: all(holds(a(variables), b(variables)) for holds, a, b in links)
        case ast.IfExp(test=test, body=body, orelse=other):
            condition, then, otherwise = parts(test, body, other)
            return lambda variables: then(variables) if condition(variables) else otherwise(variables)
        case ast.Subscript(value=listed, slice=position) if not isinstance(position, ast.Slice):
            items_of, index = parts(listed, position)
            return lambda variables: items_of(variables)[index(variables)]
        case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]) if name in _FUNCTIONS:
            given = parts(*arguments)
            return lambda variables: _FUNCTIONS[name](*(argument(variables) for argument in given))
    raise InvalidCase(
        f"'{text}' is not allowed: expressions have + - * / // % **, comparisons, and, or, not, in, "
        f"x if c else y, list[i] and {', '.join(_FUNCTIONS)}"
    )


def _arithmetic(apply: Callable[..., Any], operands: list[Evaluate]) -> Evaluate:
    def evaluate(variables: Variables) -> Any:
        values = [operand(variables) for operand in operands]
        joins_lists = apply is operator.add and all(isinstance(value, list) for value in values)
        if not joins_lists and not all(isinstance(value, int | float) for value in values):
            raise TypeError(f"arithmetic needs numbers, not {' and '.join(map(repr, values))}")
        result = apply(*values)
        if isinstance(result, complex):
            raise ValueError("the result is not real")
        if isinstance(result, int) and result.bit_length() > limits.INTEGER_BITS:
            raise OverflowError
        if isinstance(result, list) and len(result) > limits.ALIAS_EXPANSION:
            raise OverflowError
        return result

    return evaluate


def holds(condition: str | bool, variables: Variables) -> bool:
    result = condition if isinstance(condition, bool) else expression(condition)(variables)
    if not isinstance(result, bool):
        raise InvalidCase(f"'{condition}' gives {result!r}, not true or false; compare it with something")
    return result


def template(value: Any, path: KeyPath = ()) -> Evaluate | None:
    """What fills in every text with a `$` inside `value`, or None if it has none."""
    if isinstance(value, str) and "$" in value:

        def fill(variables: Variables) -> Any:
            try:
                return expression(value)(variables)
            except InvalidCase as error:
                raise InvalidCase(str(error), *path) from None

        return fill
    if not isinstance(value, list | dict):
        return None
    entries = value.items() if isinstance(value, dict) else enumerate(value)
    holes = [
        (key, inner)
        for key, item in entries
        if isinstance(item, str | list | dict) and key not in ("reason", "description")
        if (inner := template(item, (*path, key)))
    ]

    def fill_all(variables: Variables) -> Any:
        filled = value.copy()
        for key, inner in holes:
            filled[key] = inner(variables)
        return filled

    return fill_all if holes else None
