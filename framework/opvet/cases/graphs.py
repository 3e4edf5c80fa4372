"""Builds a typed graph, one step after another.

graph = GraphBuilder("example")
graph.input(Tensor("x", FLOAT32, (8, 64)))
graph.input(Tensor("k", INT64, (1,)), np.array([4]))
(p,) = graph.add(operators["Softmax"], ["x"])
graph.add(operators["TopK"], [p, "k"], outputs={0: Wanted("best"), 1: Wanted("where")})
job = graph.job(origin, ["best", "where"])
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from opvet.cases.attributes import checked_attributes
from opvet.cases.binding import bind_outputs, check_opset, check_sizes, cost_of, input_types
from opvet.cases.inputs import NOTHING_ASKED, checked_source
from opvet.cases.mistakes import at
from opvet.core.case import DEFAULT_OPSET, Case, Step, Tensor
from opvet.core.data import Data
from opvet.core.errors import InvalidCase, require, suggest
from opvet.core.job import Job, Origin, Source
from opvet.core.operator import Operator
from opvet.numerics.formats import NAMES, DType


class Wanted(NamedTuple):
    """One of a step's results. What is left out follows from the operator."""

    name: str | None = None
    dtype: DType | None = None


def default_name(first: str, output: Tensor) -> str:
    """Of a result that its operator always gives and nobody named, such as `step2.Indices`."""
    return f"{first}.{output.name}"


def check_names(names: Sequence[Any], known: Collection[str]) -> None:
    for name in names:
        if name is not None and not (isinstance(name, str) and name in known):
            raise InvalidCase(f"no input or earlier result is named '{name}'{suggest(name, known)}")


class GraphBuilder:
    """Checks each step as a case of its own. Raises InvalidCase or Invalid, and is then as it was before the call.

    `opset` pins one. `seed` draws the data for an operator whose shapes are found by running it.
    """

    def __init__(self, case_id: str, opset: int | None = None, seed: int = 0) -> None:
        self._blank = Case(case_id, "", opset or DEFAULT_OPSET, {}, (), (), opset_pinned=opset is not None)
        self._seed = seed
        self._unread: set[str] = set()
        self.tensors: dict[str, Tensor] = {}  # the inputs and every step's results
        self.sources: dict[str, Source] = {}  # the inputs'
        self.steps: list[Step] = []
        self.cost = 0

    @property
    def opset(self) -> int:
        return self._blank.opset

    def input(self, tensor: Tensor, source: Source = NOTHING_ASKED) -> str:
        """Without a distribution or values, it gets the usual data of the first step that reads it."""
        self._check_free([tensor.name])
        check_sizes([tensor])
        self.tensors[tensor.name], self.sources[tensor.name] = tensor, source
        self._unread.add(tensor.name)
        return tensor.name

    def add(
        self,
        operator: Operator,
        inputs: Sequence[str | None],
        attrs: Mapping[str, Any] | None = None,
        outputs: Mapping[int, Wanted] | None = None,
    ) -> tuple[str, ...]:
        """Appends a step and returns its results' names: the required ones and `outputs`, by ONNX position."""
        require(operator.reference is not None, f"opvet has no reference for {operator.name}", "op")
        at(check_opset, ("op",), operator, self.opset if self._blank.opset_pinned else None)
        case = self._blank._replace(
            op=operator.name,
            attrs=at(checked_attributes, ("attrs",), operator, self.opset, attrs or {}),
            inputs=self._operands(operator, inputs),
        )
        wanted = {0: Wanted(), **(outputs or {})}
        sources = [None if name is None else self.sources.get(name, NOTHING_ASKED) for name in inputs]
        types = {position: (each.dtype, None) for position, each in wanted.items()}
        case, positions = bind_outputs(operator, case, sources, types, self._seed)

        first = wanted[0].name or f"step{len(self.steps) + 1}"
        later = zip(positions[1:], case.outputs[1:], strict=True)
        names = (first, *(wanted.get(i, Wanted()).name or default_name(first, tensor) for i, tensor in later))
        self._check_free(names)
        self.sources |= {
            name: at(checked_source, ("inputs", position), operator, case, position, self.sources[name])
            for position, name in enumerate(inputs)
            if name in self._unread and inputs.index(name) == position
        }
        self._unread.difference_update(inputs)
        self.tensors |= {name: tensor._replace(name=name) for name, tensor in zip(names, case.outputs, strict=True)}
        self.steps.append(Step(case, tuple(inputs), names))
        self.cost += cost_of(operator, case)
        return names

    def renamed_last(self, name: str) -> str:
        """Gives the last step's first result this name, where it was not known to be the last."""
        self._check_free([name])
        step = self.steps[-1]
        self.tensors[name] = self.tensors.pop(step.output)._replace(name=name)
        self.steps[-1] = step._replace(outputs=(name, *step.outputs[1:]))
        return name

    def case(self, outputs: Sequence[str] | None = None, inputs: Sequence[str] | None = None) -> Case:
        """The graph, named after its steps. By default it gives the last step's results and keeps its inputs' order."""
        require(self.steps, "a graph needs a step")
        for name in self.sources:
            require(name not in self._unread, f"no step reads {name}", "inputs", name)
        results = [name for name in self.tensors if name not in self.sources]
        for name in outputs or ():
            if name not in results:
                raise InvalidCase(f"no step's result is named '{name}'{suggest(name, results)}", "outputs")
        return self._blank._replace(
            op="+".join(step.case.op for step in self.steps),
            inputs=tuple(self.tensors[name] for name in inputs or self.sources),
            outputs=tuple(self.tensors[name] for name in outputs or self.steps[-1].outputs),
            steps=tuple(self.steps),
        )

    def job(self, origin: Origin, outputs: Sequence[str] | None = None) -> Job:
        """The graph with its data, to be judged by `tolerance: auto`."""
        case = self.case(outputs)
        dtype = NAMES[(case.input(0) if case.inputs else case.outputs[0]).dtype]
        return Job(case, origin, dtype, tuple(self.sources.values()), cost=self.cost)

    def _operands(self, operator: Operator, names: Sequence[str | None]) -> tuple[Tensor | None, ...]:
        """Named as the operator names them."""
        at(check_names, ("inputs",), names, self.tensors)
        tensors = [None if name is None else self.tensors[name] for name in names]
        formal, _, _ = input_types(operator, self.opset, None, tuple(x.dtype if x else False for x in tensors))
        return tuple(x._replace(name=own[0]) if x and own else None for x, own in zip(tensors, formal, strict=True))

    def _check_free(self, names: Sequence[str]) -> None:
        for index, name in enumerate(names):
            require(name, "a tensor's name cannot be empty")
            require(name not in self.tensors and name not in names[:index], f"the name '{name}' is taken")


class Blueprint(ABC):
    """A graph that an importer builds when its case is selected. It stands as a test's `steps`."""

    @property
    @abstractmethod
    def dtype(self) -> DType | None:
        """That of its first input, or None if it takes the test's."""

    @abstractmethod
    def build(self, graph: GraphBuilder, operators: Mapping[str, Operator], dtype: DType, data: Data) -> Case:
        """`data` is what the test asks of the main inputs."""
