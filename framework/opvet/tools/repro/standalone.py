"""Asks a backend for its standalone source. It is asked in a worker, since even that may crash it."""

import dataclasses
import json
from collections.abc import Sequence
from typing import NamedTuple

from opvet.core.backend import Backend, take_notes
from opvet.core.case import Case
from opvet.core.declarations import with_permitted
from opvet.core.errors import Unsupported
from opvet.core.job import Job
from opvet.numerics.formats import Array
from opvet.runner.engine import Engine
from opvet.runner.plugins import active_registry
from opvet.runner.request import Request
from opvet.workers.execution import start_backend
from opvet.workers.options import parse_backend

_SECONDS = 60


class Answer(NamedTuple):
    source: str
    precision: str | None


def ask_backend(request: Request, label: str, job: Job) -> Answer | None:
    spec, registry = parse_backend(label), active_registry()
    assert registry is not None
    if registry.backend(spec.name).standalone is Backend.standalone:
        return None

    class Asking(Backend):
        """Computes nothing, and sends the answer back as its note."""

        name = "standalone"

        def run(self, case: Case, inputs: list[Array | None]) -> Sequence[Array]:
            plugins = active_registry()
            assert plugins is not None
            backend, _ = start_backend(spec, plugins, self.threads)
            try:
                source, precision = backend.standalone(case, inputs), with_permitted(case, backend.precision(case))
            finally:
                backend.close()
                take_notes()
            if source is not None:
                self.note(json.dumps([source, precision]))
            raise Unsupported

    with Engine(dataclasses.replace(request, backends=[Asking], timeout=_SECONDS, reference=None)) as engine:
        (result,) = engine.results(engine.backends()[0], [job])
    return Answer(*json.loads(result.notes[0])) if result.status == "unsupported" and result.notes else None
