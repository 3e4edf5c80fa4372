"""Variables that a test sets and never reads. Its ids would claim to cover what its cases do not."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from difflib import get_close_matches
from typing import Any

from opvet.core.errors import InvalidCase
from opvet.suite.expressions import VARIABLE_NAME
from opvet.suite.schema import TestSpec
from opvet.suite.sweeps import Choice, Sweep, choices_of

_NOT_EXPRESSIONS = ("op", "dtype", "data", "tolerance", "unsupported")


def _words(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield from VARIABLE_NAME.findall(value)
    elif isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _words(item)


def _unread(axis: Sequence[Choice], read: Collection[str]) -> set[str]:
    names: set[str] = set()
    for choice in choices_of(axis):
        # A mapping is a variable itself, and reading it whole reads all its keys.
        whole = next((name for name, value in choice.variables.items() if isinstance(value, dict)), None)
        is_group = whole is not None and choice.variables[whole].keys() <= choice.variables.keys()
        if not (is_group and whole in read):
            is_only_a_name = is_group and (whole not in TestSpec.model_fields or choice.variables.keys() & read)
            names |= choice.variables.keys() - ({whole} if is_only_a_name else set())
    return names - {"label", "dtype", *read}


def slips(keys: Mapping[str, Any], sweep: Sweep, attributes: Collection[str]) -> Iterator[InvalidCase]:
    """Unread variables whose names show what they were meant for. Any other just redraws the data."""
    axes = [*sweep.matrix, *(axis for row in sweep.rows[:100] for axis in row)]
    written = [value for key, value in keys.items() if key not in _NOT_EXPRESSIONS or "$" in repr(value)]
    derived = [value for axis in axes for choice in choices_of(axis) for value in choice.variables.values()]
    read = {*_words(written), *_words([value for value in derived if "$" in repr(value)])}
    stated = keys.get("attrs") if isinstance(keys.get("attrs"), dict) else {}
    for place, axis in enumerate(axes):
        is_matrix = place < len(sweep.matrix)
        for name in sorted(_unread(axis, read)):
            path = ("matrix", name) if is_matrix else ("shapes",)
            if name in TestSpec.model_fields and name not in ("name", "description"):
                yield InvalidCase(
                    f"`{name}` is a variable here, and nothing reads it; move it to the test's own keys", *path
                )
            elif get_close_matches(name.lower(), ["dtype"], cutoff=0.85):
                yield InvalidCase(f"nothing reads the variable '{name}'; did you mean 'dtype'?", *path)
            elif name in attributes and name not in (stated or ()) and (is_matrix or sweep.has_own_rows):
                yield InvalidCase(f"nothing reads the variable '{name}'; add `attrs: {{{name}: ${name}}}`", *path)
