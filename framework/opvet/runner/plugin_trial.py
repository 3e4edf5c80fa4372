"""Tries outside plugins in a worker first, so that one that crashes on import cannot take opvet with it."""

import os
from collections.abc import Sequence
from functools import cache
from queue import Empty, SimpleQueue

from opvet.importers import opvet_importers
from opvet.operators import opvet_operators
from opvet.runner.plugins import Plugins, Registry, installed_plugins
from opvet.workers.process import ENDED, STARTING_SECONDS, Events, borrowed_worker, next_event


def safe_registry(files: Sequence[str]) -> Registry:
    stamps = tuple((os.path.abspath(file), os.path.getmtime(file)) for file in files if os.path.isfile(file))
    has_outsiders = stamps or any(not entry.value.startswith("opvet_backends") for entry in installed_plugins())
    # Loaded now, while the worker is still starting.
    opvet_operators()
    opvet_importers()
    return Registry(files, _deadly_plugins(stamps) if has_outsiders else {})


@cache
def _deadly_plugins(stamps: tuple[tuple[str, float], ...]) -> dict[str, str]:
    deadly: dict[str, str] = {}
    while found := _first_deadly(Plugins([file for file, _ in stamps], deadly)):
        deadly[found[0]] = found[1]
    return deadly


def _first_deadly(plugins: Plugins) -> tuple[str, str] | None:
    events: Events = SimpleQueue()
    loading = None
    with borrowed_worker() as process:
        process.listen(events)
        process.send("load plugins", plugins)
        try:
            while (message := next_event(events, STARTING_SECONDS)[1]) is not ENDED:
                if message[0] == "plugins loaded":
                    return None
                loading = message[1]
            process.wait(1)
            process.kill()
            problem = f"its process {process.how_it_ended()}"
        except Empty:
            process.kill()
            problem = f"it did not finish within {STARTING_SECONDS} s"
        return (loading, f"{problem}\n{process.last_output()}".strip()) if loading else None
