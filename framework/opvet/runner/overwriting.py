"""Keeps an output from taking the place of an input, as it would when an option's file name is forgotten."""

import re
from collections.abc import Sequence
from pathlib import Path

from opvet.core.errors import UsageError
from opvet.native.vectors import is_part_of_export
from opvet.runner.planning import Planner
from opvet.runner.plugin_trial import safe_registry
from opvet.runner.request import Request
from opvet.suite.files import check_writable, is_special
from opvet.suite.recognition import SUFFIXES, is_binary, looks_like_suite

_SOURCES = (*SUFFIXES, ".py", ".jsonl", ".c", ".cu", ".h")
_OUTPUTS = {
    "JSON report": re.compile(rb'\W{0,4}\{\s*("format":\s*\d+,\s*)?"(environment|summary|results|causes)":'),
    "schema": re.compile(rb'\W{0,4}\{\s*"\$schema":'),
    "other report": re.compile(rb"<\?xml[^>]*>\s*<testsuite|<!doctype html>|id,op,dtype,backend,"),
}


def check_output(path: Path, kind: str, request: Request, targets: Sequence[str] = ()) -> None:
    """Raises UsageError if it cannot be written, or if opvet would read what is there. `kind` is one of _OUTPUTS."""
    named = [Path(each).resolve() for each in (*targets, *request.plugins, request.known) if each]
    if path.resolve() in named or (path.is_file() and not is_special(path) and _is_input(path, kind, request)):
        raise UsageError(f"the output would replace {path}, which opvet reads; give it a name of its own")
    check_writable(path)


def _is_input(path: Path, kind: str, request: Request) -> bool:
    with path.open("rb") as file:
        start = file.read(4096)
    if path.suffix.lower() in _SOURCES or is_binary(start) or is_part_of_export(path):
        return True
    text = start.replace(b"\0", b"")
    if earlier := next((name for name, pattern in _OUTPUTS.items() if pattern.match(text)), None):
        return earlier == "JSON report" != kind  # `merge` and `diff` read those
    if not text.strip():
        return False
    # A tensor in JSON is a list, or has a shape.
    if looks_like_suite(path) or re.search(rb"""\A\W{0,4}\[|(^|["{ ])(known|shape)["']?:""", text, re.M):
        return True
    return bool(Planner(request, safe_registry(request.plugins), []).importing().find(str(path)))
