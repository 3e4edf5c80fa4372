"""Variables that a test sets and never reads. Its ids would claim to cover what its cases do not."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from difflib import get_close_matches
from typing import Any

from opvet.core.errors import InvalidCase
from opvet.suite.expressions import VARIABLE_NAME
from opvet.suite.keys import TestSpec
from opvet.suite.sweeps import Choice, Sweep, choices_of

_NOT_EXPRESSIONS = ("op", "dtype", "data", "layout", "tolerance", "precision", "unsupported")
# What PyTorch, numpy and Keras call ONNX's attributes and inputs, where the spelling would not tell.
_OTHER_NAMES = {
    "axis": "dim dims",
    "axes": "dim dims axis",
    "epsilon": "eps",
    "kernel_shape": "kernel kernelsize ksize window poolsize",
    "pads": "padding",
    "perm": "dims axes order",
    "is_causal": "causal",
    "alpha": "slope negativeslope",
}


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


def _meant(name: str, formal: Collection[str]) -> str | None:
    """The attribute or input that a variable is named like."""
    plain = {each.lower().replace("_", ""): each for each in formal}
    word = name.lower().replace("_", "")
    close = get_close_matches(word, plain, n=1, cutoff=0.85 if len(word) > 2 else 1)
    return plain[close[0]] if close else next((f for f in formal if word in _OTHER_NAMES.get(f, "").split()), None)


def slips(
    keys: Mapping[str, Any], sweep: Sweep, attributes: Collection[str], absent_inputs: Collection[str]
) -> Iterator[InvalidCase]:
    """Unread variables whose names show what they were meant for. Any other just redraws the data."""
    axes = [*sweep.matrix, *(axis for row in sweep.rows[:100] for axis in row)]
    written = [value for key, value in keys.items() if key not in _NOT_EXPRESSIONS or "$" in repr(value)]
    derived = [value for axis in axes for choice in choices_of(axis) for value in choice.variables.values()]
    read = {*_words(written), *_words([value for value in derived if "$" in repr(value)])}
    stated = keys.get("attrs") if isinstance(keys.get("attrs"), dict) else {}
    for place, axis in enumerate(axes):
        is_matrix = place < len(sweep.matrix)
        for name in sorted(_unread(axis, read)):
            is_swept = len(axis) > 1 and all(choice.variables.keys() == {name} for choice in choices_of(axis))
            path = ("matrix", name) if is_matrix else ("shapes",)
            if name in TestSpec.model_fields and name not in ("name", "description"):
                yield InvalidCase(
                    f"`{name}` is a variable here, and nothing reads it; move it to the test's own keys", *path
                )
            elif get_close_matches(name.lower(), ["dtype"], cutoff=0.85):
                yield InvalidCase(f"nothing reads the variable '{name}'; did you mean 'dtype'?", *path)
            elif not (is_matrix or sweep.has_own_rows):
                continue
            elif (meant := _meant(name, attributes)) and (meant not in (stated or ()) or is_swept):
                yield InvalidCase(f"nothing reads the variable '{name}'; add `attrs: {{{meant}: ${name}}}`", *path)
            elif is_swept and (meant := _meant(name, absent_inputs)):
                yield InvalidCase(f"nothing reads the variable '{name}'; did you mean the input '{meant}'?", *path)
