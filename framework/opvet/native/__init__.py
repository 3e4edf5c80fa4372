"""Backends for kernels in other languages: a library, a program, and a program's stored answers."""

from opvet.core.backend import Backend
from opvet.core.hooks import hookimpl
from opvet.native.answers import Answers
from opvet.native.library import Library
from opvet.native.program import Program


@hookimpl
def opvet_backends() -> list[type[Backend]]:
    return [Library, Program, Answers]
