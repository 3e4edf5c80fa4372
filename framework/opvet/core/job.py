"""A case together with what only opvet may see: its data, expected values and tolerances."""

from collections.abc import Sequence
from typing import NamedTuple

from opvet.core.case import Case
from opvet.core.data import Data
from opvet.core.tolerance import AUTO, Rule
from opvet.numerics.formats import Array

Source = Data | Array


class Nodes(NamedTuple):
    """Those of a model that a case stands for."""

    numbers: Sequence[int]
    out_of: int


class Origin(NamedTuple):
    target: str  # as it would be typed on the command line
    suite: str
    test: str
    file: str
    line: int
    nodes: Nodes | None = None

    @property
    def location(self) -> str:
        return f"{self.file}:{self.line}"


class Job(NamedTuple):
    case: Case
    origin: Origin
    dtype: str  # the operator's main data type
    sources: tuple[Source | None, ...]  # one for each input
    rules: tuple[Rule, ...] = ()
    expect: tuple[Array | None, ...] = ()  # one for each output; None leaves it to the reference
    unsupported: str = ""  # why no backend can be asked
    has_open_shapes: bool = False  # whether only a reference backend or function can tell its outputs' shapes
    cost: int = 0  # roughly, element operations
    may_lower: bool = False  # whether a backend without gradients gets a forward operator in its place

    @property
    def forward(self) -> "Job":
        """The job without its gradients and cotangents."""
        case = self.case.forward
        return self._replace(
            case=case, sources=self.sources[: len(case.inputs)], expect=self.expect[: len(case.outputs)]
        )

    def rule_for(self, backend: str, output: str) -> Rule:
        for rule in reversed(self.rules):
            if rule.matches(backend, output):
                return rule
        return _DEFAULT_RULE


_DEFAULT_RULE = Rule(AUTO)
