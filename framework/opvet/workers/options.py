"""What a run is asked to do, apart from which cases."""

import re
from typing import Any, NamedTuple

import yaml

from opvet.core.backend import Backend
from opvet.core.errors import UsageError
from opvet.suite.document import scalar
from opvet.workers.process import DEFAULT_TIMEOUT


class BackendSpec(NamedTuple):
    label: str  # as typed, such as mine:device=1
    name: str
    options: dict[str, Any]
    given: type[Backend] | bytes | None = None  # a class from the Python API, pickled if it must reach a worker


def parse_backend(text: str) -> BackendSpec:
    name, _, rest = text.strip().partition(":")
    options: dict[str, Any] = {}
    # A comma inside quotes belongs to the value.
    for item in re.findall(r"""(?:"[^"]*"|'[^']*'|[^,])+""", rest):
        key, equals, value = (part.strip() for part in item.partition("="))
        if not equals or not key or key in options:
            raise UsageError(f"-b {text}: options are written key=value,key=value, each key once")
        is_quoted = len(value) > 1 and value[0] == value[-1] and value[0] in "'\""
        try:
            options[key] = yaml.safe_load(value) if is_quoted else scalar(value)
        except yaml.YAMLError:
            raise UsageError(f"-b {text}: {value} is not properly quoted") from None
    return BackendSpec(text.strip(), name, options)


class RunOptions(NamedTuple):
    seed: int = 0
    jobs: int | None = None  # workers; one per core by default
    timeout: float = DEFAULT_TIMEOUT  # seconds for a backend to compute one case; 0 waits for ever
    repeat: int = 1
    in_process: bool = False
    reference: BackendSpec | None = None
    cores: int | None = None  # to share among the workers; all by default
    scheduler: str | None = None  # a Dask scheduler's address
    timing: float = 0  # seconds to spend on timing each case that passes
    is_reference: bool = False  # whether the outputs are wanted, rather than a verdict
