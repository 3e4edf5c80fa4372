"""Walks an ONNX graph, working out each tensor's shape with opvet's own operators, and makes a test of each node."""

import contextlib
import itertools
import math
from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping, MutableMapping, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx

from opvet.cases.mistakes import Invalid
from opvet.core.case import DEFAULT_OPSET, Case, Step
from opvet.core.errors import InvalidCase, require
from opvet.core.operator import Operator
from opvet.core.signature import ONNX_TYPES
from opvet.importers.onnx_groups import group_test, groups, let_dtype_change
from opvet.importers.onnx_levels import fit_levels
from opvet.importers.onnx_loading import in_order, names_read
from opvet.importers.onnx_nodes import (
    Node,
    Test,
    described,
    let_node_dtype_change,
    node_test,
    operator_name,
    requantises,
)
from opvet.importers.onnx_values import (
    OPEN_LENGTH,
    Trial,
    Unknown,
    UnreadableData,
    Value,
    of_constant,
    of_declaration,
    of_tensor,
    other_guesses,
)
from opvet.numerics.formats import FLOAT32, NAMES, Array, is_float
from opvet.operators.lookup import find_operator
from opvet.suite.jobs import Settings, build_job

Scope = MutableMapping[str, Value | Unknown]

_RANDOM = frozenset({"Bernoulli", "Multinomial", "RandomNormalLike", "RandomUniformLike"})
_SELECTING = frozenset({"Compress", "NonZero", "Unique"})
_ANY_TENSOR = Value(FLOAT32, (OPEN_LENGTH, OPEN_LENGTH))


class Stored(NamedTuple):
    """One run of a model, by tensor name."""

    inputs: Mapping[str, Value | Unknown]
    outputs: Mapping[str, Value | Unknown]
    tolerance: Mapping[str, float] | None = None  # if its authors state one that should beat opvet's


class Layer(NamedTuple):
    """A node or a group of nodes, and all that are like it."""

    test: Test
    nodes: list[str]  # the name of each, or of its last node
    numbers: set[int]  # of every node in them
    is_guess: bool = False


class Walk:
    """With a stored run, nodes keep all their values, and those that give its outputs expect them.

    `feeds` are inputs that decide whatever depends on values, and nothing is then made up.
    """

    def __init__(
        self,
        model: onnx.ModelProto,
        folder: Path,
        operators: Mapping[str, Operator],
        dims: Mapping[str, int],
        stored: Stored | None = None,
        feeds: Mapping[str, Value] | None = None,
    ) -> None:
        self._model, self._folder, self._dims, self._stored, self._feeds = model, folder, dims, stored, feeds
        self._makes_up = stored is None and feeds is None
        self._settings = Settings(operators)
        self._opsets = {"" if each.domain == "ai.onnx" else each.domain: each.version for each in model.opset_import}
        self._layers: dict[str, Layer] = {}
        self._unchecked = set(stored.outputs if stored else ())
        self._numbers = itertools.count()
        self._graphs: list[tuple[list[Node], set[str]]] = []  # each one's nodes, and what else reads their results
        self.nodes: list[Node] = []  # in the order of execution
        self.scope = self._graph(model.graph, {}, stored.inputs if stored else feeds or {})

    def layers(self) -> list[Layer]:
        for name in sorted(self._unchecked):
            source = "an operator that opvet can run on the stored inputs"
            reason = f"the stored output '{name}' does not come from {source}"
            self._add(name, (), {"op": "Identity", "unsupported": reason})
        for group in (group for graph in self._graphs for group in groups(*graph)) if self._makes_up else ():
            self._group(group)
        return list(self._layers.values())

    def _group(self, group: Sequence[Node]) -> None:
        if len({min(node.step.case.opset, DEFAULT_OPSET) for node in group}) > 1:
            return  # no one opset has them all
        test, settings = group_test(group)
        try:
            build_job(test, self._settings, "group")
        except (InvalidCase, Invalid):
            return  # its guessed shapes do not fit together, say. Each node is a case still
        let_dtype_change(test)
        is_guess = any(node.outputs[0].is_guess for node in group)
        self._add(group[-1].step.case.id, [node.number for node in group], test, settings, is_guess)

    def _graph(self, graph: onnx.GraphProto, outer: Scope, given: Mapping[str, Value | Unknown]) -> Scope:
        scope: Scope = ChainMap({}, outer)
        declared = {info.name: info.type for info in (*graph.value_info, *graph.output)}
        for info in graph.input:
            stated = of_declaration(info.name, info.type, self._dims, _ANY_TENSOR if self._makes_up else None)
            scope[info.name] = stated or Unknown("has no stated shape")
        for tensor in graph.initializer:
            scope[tensor.name] = of_tensor(tensor, self._folder, constant=True)
        for sparse in graph.sparse_initializer:
            scope[sparse.values.name] = Unknown("is a sparse tensor")
        scope.update(given)
        own, kept = list[Node](), {info.name for info in graph.output}
        self._graphs.append((own, kept))
        for node in in_order(graph):
            label = node.name or next(filter(None, node.output), "")
            for name in filter(None, node.input):
                require(name in scope, f"the node '{label}' reads '{name}', which nothing before it gives")
            outputs = self._node(node, label, scope)
            if self.nodes and self.nodes[-1].outputs is outputs:
                own.append(self.nodes[-1])
            else:
                kept.update(names_read(node))
            like = next((x for name in node.input if isinstance(x := scope.get(name), Value)), _ANY_TENSOR)
            for name, value in zip(filter(None, node.output), [*outputs, *[None] * len(node.output)], strict=False):
                form = declared.get(name, onnx.TypeProto())
                if value is None or (isinstance(value, Value) and value.is_guess and not value.is_computed):
                    value = of_declaration(name, form, self._dims) or value
                value = value or of_declaration(name, form, self._dims, like if self._makes_up else None)
                scope[name] = value or Unknown(f"has an unknown shape, as it follows the {node.op_type} '{label}'")
        return scope

    def _node(self, node: onnx.NodeProto, label: str, scope: Scope) -> Sequence[Value | Unknown | None]:
        """Adds the node's test, and returns what is known of the outputs that it names."""
        if operator_name(node) == "Constant":
            return [of_constant(node, self._folder)]
        inputs = [scope[name] if name else None for name in node.input]
        while inputs and inputs[-1] is None:
            inputs.pop()
        if node.op_type == "If" and self._feeds is not None and inputs and isinstance(inputs[0], Value):
            return self._branch_taken(node, label, bool(inputs[0].in_trial().all()), scope)
        number = next(self._numbers)
        try:
            for name, value in zip(node.input, inputs, strict=False):
                if isinstance(value, Unknown):
                    raise InvalidCase(f"its input '{name}' {value.reason}")
            return self._fitted(node, label, number, [value for value in inputs if not isinstance(value, Unknown)])
        except (InvalidCase, Invalid) as error:
            self._add(label, [number], {**described(node, inputs), "unsupported": str(error).replace("$", "_")})
            self._unchecked -= set(node.output)
        if self._makes_up and (branch_outputs := self._subgraphs(node, scope)):
            return branch_outputs
        return self._inferred(node, inputs)

    def _fitted(self, node: onnx.NodeProto, label: str, number: int, inputs: list[Value | None]) -> list[Value]:
        """If a guessed shape does not suit the node, others are tried."""
        try:
            return self._checked(node, label, number, inputs)
        except (InvalidCase, Invalid):
            others = [value for value in inputs if value and not value.is_guess]
            position = next((i for i, value in enumerate(inputs) if value and value.is_guess), None)
            if position is None or (guess := inputs[position]) is None:
                raise
            for other in other_guesses(guess, others, next((x.i for x in node.attribute if x.name == "group"), 1)):
                with contextlib.suppress(InvalidCase, Invalid):
                    return self._checked(node, label, number, [other if x is guess else x for x in inputs])
            raise

    def _checked(self, node: onnx.NodeProto, label: str, number: int, inputs: list[Value | None]) -> list[Value]:
        name = operator_name(node)
        expected = self._expected(node, inputs)
        is_known = name in self._settings.operators
        require(is_known or (expected and name not in _RANDOM), f"opvet has no reference for {name}")
        operator = find_operator(name, self._settings.operators)
        settled = inputs if self._stored else self._settled(operator, inputs)
        test, settings = node_test(node, operator, self._opsets, settled, self._stored is not None)
        if expected:
            test |= self._expectation(node, expected, operator, inputs)
        case = build_job(test, self._settings, label).case
        names = tuple(name or None for name in node.input[: len(inputs)])
        results = (*filter(None, node.output), *(f"{label}.{y.name}" for y in case.outputs))
        step = Step(case, names, results[: len(case.outputs)])
        if self._stored is None:
            if requantises(operator):
                fit_levels([(operator, step)], {name: x for name, x in zip(names, test["inputs"], strict=True) if name})
            let_node_dtype_change(test, operator)
        is_guess = any(value and value.is_guess for value in inputs)
        self._add(label, [number], test, settings, is_guess)
        self._unchecked -= set(node.output if expected else ())

        is_constant = all(value is None or value.constant for value in inputs)
        # These two need no values, so whatever computes a shape can be followed.
        is_computable = name in ("Shape", "Size") or all(value is None or value.load for value in inputs)
        compute = cache(partial(_evaluated, operator, case, settled))
        outputs = []
        for position, y in enumerate(case.outputs):
            value = Value(y.dtype, y.shape, None, is_constant, True, is_guess=is_guess)
            if is_known and is_computable:
                value = value._replace(load=partial(lambda i: compute()[i], position))
            elif is_known:
                tried = partial(self._tried, compute, position, value)
                value = value._replace(trial=Trial(tried, (x.trial for x in settled if x and not x.load)))
            outputs.append(value)
        self.nodes.append(Node(number, operator, step, settled, outputs))
        return outputs

    def _settled(self, operator: Operator, inputs: list[Value | None]) -> list[Value | None]:
        """With values for what decides the output's shape: those of a trial run, or any for a NonZero and its like."""
        formal = (
            operator.signature_at(min(self._opsets.get("", DEFAULT_OPSET), DEFAULT_OPSET)) if operator.static else None
        )
        settled = list(inputs)
        for position, value in enumerate(inputs[: len(formal.inputs)] if formal else ()):
            if formal and value and not value.load and formal.inputs[position].name in operator.static:
                takes_any = self._makes_up and operator.name in _SELECTING
                settled[position] = value._replace(load=cache(value.made_up) if takes_any else value.in_trial)
        return settled

    def _tried(self, compute: Callable[[], list[Array]], position: int, value: Value) -> Array:
        try:
            return compute()[position]
        except (InvalidCase, UnreadableData):
            if not self._makes_up:
                raise
            return value.made_up()

    def _branch_taken(self, node: onnx.NodeProto, label: str, condition: bool, scope: Scope) -> list[Any]:
        """Its nodes stand in for the If."""
        graphs = [each.g for each in node.attribute if each.name == ("then_branch" if condition else "else_branch")]
        require(graphs, f"the If '{label}' lacks a branch")
        inner = self._graph(graphs[0], scope, {})
        pairs = zip(graphs[0].output, node.output, strict=False)
        return [self._node(onnx.helper.make_node("Identity", [x.name], [y]), label, inner)[0] for x, y in pairs]

    def _expected(self, node: onnx.NodeProto, inputs: list[Value | None]) -> list[Value | None]:
        """The stored values of the node's outputs, if it has any and can be given the inputs that led to them."""
        if self._stored is None or not all(value is None or value.load for value in inputs):
            return []
        expected = []
        for name in node.output:
            value = self._stored.outputs.get(name)
            if isinstance(value, Unknown):
                raise InvalidCase(f"its output '{name}' {value.reason}")
            expected.append(value)
        return expected if any(expected) else []

    def _expectation(
        self, node: onnx.NodeProto, expected: list[Value | None], operator: Operator, inputs: list[Value | None]
    ) -> Test:
        arrays = [value.load() if value and value.load else None for value in expected]
        expect = [x if x is None else {"dtype": NAMES[x.dtype], "shape": list(x.shape), "values": x} for x in arrays]
        keys: Test = {"expect": expect}
        stated = self._stored and self._stored.tolerance
        follows_others = any(value and value.is_computed for value in inputs)

        def output(name: str, x: Array | None) -> Test | None:
            if x is not None and is_float(x.dtype):
                return {"tolerance": stated or rough_tolerance(x, follows_others)}
            return {} if name else None

        if stated or follows_others or operator.allowance is None:
            keys["outputs"] = [output(name, x) for name, x in zip(node.output, arrays, strict=True)]
        return keys

    def _add(
        self, label: str, numbers: Iterable[int], test: Test, settings: Sequence[bytes] = (), is_guess: bool = False
    ) -> None:
        place = self._stored and len(self._layers)  # the nodes of a stored run have their own values, and never merge
        layer = self._layers.setdefault(repr((_form(test), settings, place)), Layer(test, [], set(), is_guess))
        layer.nodes.append(label)
        layer.numbers.update(numbers)

    def _subgraphs(self, node: onnx.NodeProto, scope: Scope) -> list[Value | Unknown | None]:
        """Adds the tests of a node's graphs, and returns an If's outputs as far as they are certain."""
        graphs = {each.name: each.g for each in node.attribute if each.type == onnx.AttributeProto.GRAPH}
        condition = scope.get(node.input[0]) if node.op_type == "If" and node.input else None
        if isinstance(condition, Value) and condition.load:
            graphs.pop("else_branch" if condition.load().all() else "then_branch", None)
        results = []
        for graph in graphs.values():
            inner = self._graph(graph, scope, {})
            results.append([inner.get(info.name) for info in graph.output])
        if node.op_type != "If" or not results:
            return []
        if len(results) == 1:
            return results[0]
        return [
            Value(*a[:2]) if isinstance(a, Value) and b and a[:2] == b[:2] else None
            for a, b in zip(*results, strict=False)
        ]

    def _inferred(self, node: onnx.NodeProto, inputs: Sequence[Value | Unknown | None]) -> list[Value | Unknown | None]:
        """The outputs of a node that opvet cannot check, by ONNX's own shape inference."""
        if any(isinstance(value, Unknown) for value in inputs):
            return []
        known = {name: value for name, value in zip(node.input, inputs, strict=False) if isinstance(value, Value)}
        types = {name: onnx.helper.make_tensor_type_proto(ONNX_TYPES[x.dtype], x.shape) for name, x in known.items()}
        small = {name: x.load for name, x in known.items() if x.load and math.prod(x.shape) <= 64}
        data = {name: onnx.numpy_helper.from_array(load(), name) for name, load in small.items()}
        try:
            schema = onnx.defs.get_schema(node.op_type, self._opsets.get(node.domain, 1), node.domain)
            opsets = list(self._model.opset_import)
            found = onnx.shape_inference.infer_node_outputs(schema, node, types, data, None, opsets)
        except (onnx.defs.SchemaError, onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
            return []
        like = next(iter(known.values()), _ANY_TENSOR) if self._makes_up else None
        return [of_declaration(name, found[name], {}, like) if name in found else None for name in node.output if name]


def _form(keys: Any) -> Any:
    """A test without its tensors' values."""
    if isinstance(keys, dict):
        return sorted((name, _form(item)) for name, item in keys.items() if name not in ("values", "data", "expect"))
    if isinstance(keys, np.ndarray):
        return keys.dtype, keys.tobytes()
    return list(map(_form, keys)) if isinstance(keys, list) else keys


def rough_tolerance(expected: Array, follows_others: bool) -> dict[str, float]:
    """Where no allowance applies: the operator has none, or the stored run also carries earlier nodes' errors."""
    share = 1e-2 if expected.itemsize <= 2 else 1e-4 if follows_others else 1e-6
    largest = np.abs(expected.astype(np.float64)).max(initial=0, where=np.isfinite(expected))
    return {"rtol": max(share, 1e-3), "atol": max(share * float(largest), 1e-7)}


def _evaluated(operator: Operator, case: Case, inputs: Sequence[Value | None]) -> list[Array]:
    def array(x: Value) -> Array:
        return np.broadcast_to(np.zeros((), x.dtype), x.shape) if operator.name in ("Shape", "Size") else x.in_trial()

    return operator.evaluate(case, [None if x is None else array(x) for x in inputs])
