"""An importer: reads another project's test files as ordinary tests."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from opvet.core.errors import Mistake
from opvet.core.job import Job, Nodes
from opvet.core.operator import Operator


class Entry(NamedTuple):
    """A test with the keys that YAML holds, where a tensor's `values` may be an array, and where it was written.

    Entries with a `row`, the same name and equal keys become one test, whose `shapes` are those rows.
    """

    test: Mapping[str, Any]
    file: str | Path
    line: int = 1
    row: Mapping[str, Any] | None = None
    nodes: Nodes | None = None
    job: Job | None = None  # built already, for what no suite could state. `test` then has only its names


@dataclass
class Reading:
    """What an importer is asked to read, and what it has to say besides its entries."""

    target: str  # a path, or a name that the importer knows
    ops: tuple[str, ...] = ()  # what `--op` or `from:` gave, in lower case
    dims: Mapping[str, int] = field(default_factory=dict)  # sizes for symbolic dimensions
    options: Mapping[str, Any] = field(default_factory=dict)  # the importer's own keys in `from:`
    operators: Mapping[str, Operator] = field(default_factory=dict)  # the run's, with those of plugins
    in_tree: bool = False  # whether it lies in a subfolder of the folder that was asked for
    inputs: Path | None = None  # the file of `--inputs`
    notices: list[str] = field(default_factory=list)
    mistakes: list[Mistake] = field(default_factory=list)

    @property
    def path(self) -> Path:
        return Path(self.target)

    def notice(self, message: str) -> None:
        """Shown once in a run, however often it is given."""
        self.notices.append(message)

    def mistake(self, file: str | Path, line: int, message: str, text: str = "") -> None:
        """Reading may go on, to find the other mistakes, but nothing will run."""
        self.mistakes.append(Mistake(f"{file}:{line}", message, text[:200] if text.isprintable() else ""))


@dataclass(frozen=True, eq=False)
class Importer:
    """`read(reading)` yields entries. It may raise InvalidCase or SuiteError where it cannot go on."""

    name: str  # its key in `from:`
    read: Callable[[Reading], Iterable[Entry]]
    recognises: Callable[[Path], bool]  # a file, or a folder that is read as a whole; it must be quick
    _: KW_ONLY
    knows_name: Callable[[str], bool] = lambda target: False  # a target that is no file
    operations: tuple[str, ...] = ()  # words for `--op`, in lower case, that say what a file holds and filter nothing
    options: tuple[str, ...] = ()  # its keys in `from:`, besides `op` and `dims`
