"""The combinations of a test's variables, and the label that each gets in a case's id."""

import itertools
import math
import re
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from opvet.cases import limits
from opvet.cases.mistakes import at, brief, unknown_key
from opvet.core.dtypes import parse_dtype
from opvet.core.errors import InvalidCase, KeyPath, require
from opvet.numerics.formats import NAMES, DType
from opvet.suite.expressions import VARIABLE_NAME, Variables, holds, template
from opvet.suite.pairwise import covering, pair_count

_OPERATOR_WORDS = str.maketrans({"$": "", " ": "", "*": "x", "/": "_over_", "%": "_mod_"})
_NOT_FOR_IDS = re.compile(r"[^\w.+-]+")


class Choice(NamedTuple):
    variables: dict[str, Any]
    label: str


def id_text(text: str) -> str:
    """Only characters that pytest's -k accepts, that a shell leaves alone and that cannot form a path."""
    return _NOT_FOR_IDS.sub("_", text.strip())


def _label(value: Any) -> str:
    if isinstance(value, list):
        return "x".join(map(_label, value)) if value else "none"
    if isinstance(value, dict):
        return "_".join(_named(key, item) for key, item in value.items())
    if isinstance(value, str) and "$" in value:
        # A derived value is shown as written, which no other row can change.
        value = value.translate(_OPERATOR_WORDS)
    return "null" if value is None else id_text(str(value).lower() if isinstance(value, bool) else str(value))


def _named(name: str, value: Any) -> str:
    label = _label(value)
    return f"{id_text(name)}{'_' if label[:1].isalpha() else ''}{label}"


def _choice(variables: dict[str, Any]) -> Choice:
    """`label` stands for its whole group in the id. `dtype` goes at the id's end."""
    if "label" in variables:
        return Choice(variables, _label(variables["label"]))
    shown = (_named(k, v) for k, v in variables.items() if k != "dtype")
    return Choice(variables, "-".join(shown))


class _Range(Sequence[Choice]):
    def __init__(self, name: str, values: range) -> None:
        self.name, self.values = name, values

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, index: Any) -> Any:
        return Choice({self.name: self.values[index]}, f"{self.name}{self.values[index]}")


def _check_name(name: str, *path: str | int) -> None:
    if not VARIABLE_NAME.fullmatch(name):
        raise InvalidCase(unknown_key(name, [], "variable name") + "; use letters, digits and _", *path, name)


def axis(name: str, written: Any, *path: str | int) -> Sequence[Choice]:
    """One entry of a matrix or a row. Its outermost list sweeps, and a mapping's keys vary together."""
    _check_name(name, *path)
    if isinstance(written, dict) and set(written) == {"range"}:
        ends = written["range"]
        is_valid = isinstance(ends, list) and len(ends) in (2, 3) and all(type(end) is int for end in ends)
        is_valid = is_valid and ends[0] <= ends[1] and (len(ends) == 2 or ends[2] > 0)
        require(is_valid, "range takes [first, last] or [first, last, step], going up", *path, name)
        values = range(ends[0], ends[1] + 1, *ends[2:])
        require(not values[limits.CASES :], f"a range may hold {limits.CASES:,} values at most", *path, name)
        return _Range(name, values)
    options = written if isinstance(written, list) else [written]
    require(options, f"'{name}' sweeps over nothing; for an empty list as its value, write [[]]", *path, name)
    choices = []
    for index, option in enumerate(options):
        if isinstance(option, dict):
            for key in option:
                _check_name(key, *path, name, index)
            # The whole mapping is a value too, for `data: $name` and `attrs: $name`.
            whole = {key: value for key, value in option.items() if key != "label"}
            choices.append(Choice({name: whole, **option}, _choice(option).label))
        else:
            choices.append(_choice({name: option}))
    return choices


def dtype_axis(written: Any) -> Sequence[Choice]:
    """A test's `dtype` as an entry of its matrix."""
    require(not template(written), "with `pairwise`, a dtype that varies with a row belongs in that row", "dtype")
    names = written if isinstance(written, list) else [written]
    require(names, "dtype sweeps over nothing", "dtype")
    for index, name in enumerate(names):
        if name is not None:
            at(parse_dtype, ("dtype", index), name)
    return axis("dtype", names)


def row_axes(row: Any, *path: str | int) -> list[Sequence[Choice]]:
    require(isinstance(row, dict), f"a row is a mapping such as {{m: 2, k: 3}}, not {brief(row)}", *path)
    if "label" not in row:
        return [axis(name, written, *path) for name, written in row.items()]
    # The row's label stands for its fixed values; those that sweep still tell its cases apart.
    fixed: dict[str, Any] = {}
    axes: list[Sequence[Choice]] = []
    for name, written in row.items():
        value = written[0] if isinstance(written, list) and len(written) == 1 else written
        if name != "label" and not isinstance(value, dict) and (value is not written or not isinstance(value, list)):
            _check_name(name, *path)
            fixed[name] = value
        else:
            each = axis(name, written, *path)
            axes.append(each if name == "label" or len(each) > 1 else [each[0]._replace(label="")])
    return [*axes, [Choice(fixed, "")]]


class Combination(NamedTuple):
    values: dict[str, Any]
    label: str
    has_derived: bool
    row: int

    def variables(self, dtype: DType | None = None) -> Variables:
        values = self.values if dtype is None else {**self.values, "dtype": NAMES[dtype]}
        return _Derived(values) if self.has_derived else values


class Sweep:
    """Every row crossed with the matrix, one combination at a time."""

    def __init__(
        self, rows: list[list[Sequence[Choice]]], matrix: list[Sequence[Choice]], has_own_rows: bool = False
    ) -> None:
        self.rows, self.matrix = rows, matrix
        self.has_own_rows = has_own_rows  # as opposed to a shared set's, whose other users may need spare columns
        self._grids = [[*row, *matrix] for row in rows]
        self.size = sum(math.prod(map(len, grid)) for grid in self._grids)

    def most_dtypes(self) -> int:
        """The longest list that a variable could hand to `dtype`."""
        choices = (choice for grid in self._grids[:100] for each in grid for choice in choices_of(each))
        values = (value for choice in choices for value in choice.variables.values())
        return max((len(v) for v in values if isinstance(v, list) and v and isinstance(v[0], str)), default=1)

    def __iter__(self) -> Iterator[Combination]:
        for row, grid in enumerate(self._grids):
            derived = any(template(c.variables) for each in grid if isinstance(each, list) for c in each)
            for combination in self._combinations(row):
                variables: dict[str, Any] = {}
                for choice in combination:
                    variables |= choice.variables
                label = "-".join([choice.label for choice in combination if choice.label])
                yield Combination(variables, label, derived, row)

    def _combinations(self, row: int) -> Iterator[tuple[Choice, ...]]:
        return _product(self._grids[row])


class PairwiseSweep(Sweep):
    """Every row with enough of the matrix for any two values to meet. Each row gets other combinations."""

    def __init__(self, whole: Sweep, conditions: Sequence[str | bool]) -> None:
        super().__init__(whole.rows, whole.matrix, whole.has_own_rows)
        self._conditions, self._tries = conditions, 0
        self._sizes = list(map(len, self.matrix))
        require(len(self._sizes) > 1, "`pairwise` needs a matrix of several entries", "pairwise")
        pairs, full = pair_count(self._sizes), math.prod(self._sizes)
        require(pairs <= limits.PAIRS, f"the matrix has {pairs:,} pairs; the limit is {limits.PAIRS:,}", "pairwise")
        self.size = self.size // full * min(full, pairs)
        self._axis_of = {name: axis for axis, each in enumerate(self.matrix) for name in names_in(each)}

    def _combinations(self, row: int) -> Iterator[tuple[Choice, ...]]:
        for own in _product(self.rows[row]):
            self._tries, seed = 0, repr([choice.variables.get("dtype", choice.label) for choice in own])
            for numbers in covering(self._sizes, partial(self._allows, own), seed):
                yield (*own, *(each[number] for each, number in zip(self.matrix, numbers, strict=True)))

    def _allows(self, own: tuple[Choice, ...], chosen: dict[int, int]) -> bool | int:
        if not self._conditions:
            return True
        self._tries += 1
        require(self._tries <= limits.PAIR_TRIES, "`where` allows too few combinations for `pairwise` to find", "where")
        choices = (*own, *(self.matrix[axis][number] for axis, number in chosen.items()))
        variables = _Partial({name: value for choice in choices for name, value in choice.variables.items()})
        variables.open = {name: axis for name, axis in self._axis_of.items() if axis not in chosen}
        answer: bool | int = True
        for index, condition in enumerate(self._conditions):
            try:
                if not at(holds, ("where", index), condition, variables):
                    return False
            except _UndecidedError as error:
                answer = error.args[0]
        return answer


def _product(grid: list[Sequence[Choice]]) -> Iterator[tuple[Choice, ...]]:
    """itertools.product, which would first copy a long range whole."""
    long = next((i for i, each in enumerate(grid) if len(each) > 10_000), None)
    if long is None:
        yield from itertools.product(*grid)
        return
    for before in itertools.product(*grid[:long]):
        for choice in grid[long]:
            for after in _product(grid[long + 1 :]):
                yield (*before, choice, *after)


class _Derived(dict[str, Any]):
    """Variables of which some are written in terms of others, and worked out when first used."""

    def __init__(self, variables: dict[str, Any]) -> None:
        super().__init__(variables)
        self._pending = {name: fill for name, value in variables.items() if (fill := template(value))}
        self._working: set[str] = set()

    def __getitem__(self, name: str) -> Any:
        if name in self._pending:
            require(name not in self._working, f"the variable '{name}' is defined in terms of itself")
            require(len(self._working) < limits.NESTING, "variables are defined through too many others")
            self._working.add(name)
            try:
                self[name] = self._pending[name](self)
            finally:
                self._working.remove(name)
            del self._pending[name]
        return super().__getitem__(name)


class _UndecidedError(Exception):
    """Holds the axis that must be chosen first."""


class _Partial(_Derived):
    """Variables of which some have no value yet."""

    open: dict[str, int]

    def __getitem__(self, name: str) -> Any:
        if name in self.open:
            raise _UndecidedError(self.open[name])
        return NAMES[parse_dtype(self.get(name) or "float32")] if name == "dtype" else super().__getitem__(name)


def choices_of(axis_: Sequence[Choice]) -> Sequence[Choice]:
    """Of a range, the first stands for all."""
    return [axis_[0]] if isinstance(axis_, _Range) else axis_


def names_in(axis_: Sequence[Choice]) -> set[str]:
    return set().union(*(choice.variables for choice in choices_of(axis_)))


def check_distinct(axes: list[Sequence[Choice]], path: KeyPath) -> None:
    seen: set[str] = set()
    for each in axes:
        names = names_in(each) - {"label"}
        if repeated := seen & names:
            message = f"the variable '{min(repeated)}' is set twice, in the rows or the matrix; keep one"
            raise InvalidCase(message, *path)
        seen |= names
