"""Walks an ONNX graph, working out each tensor's shape with opvet's own operators, and makes a test of each node."""

import math
from collections import ChainMap
from collections.abc import Mapping, MutableMapping, Sequence
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx

from opvet.cases.mistakes import Invalid
from opvet.core.case import Case
from opvet.core.errors import InvalidCase, require
from opvet.core.operator import Operator
from opvet.core.signature import ONNX_TYPES
from opvet.importers.onnx_nodes import Test, described, node_test, operator_name
from opvet.importers.onnx_values import Unknown, Value, of_constant, of_declaration, of_tensor
from opvet.numerics.formats import NAMES, Array, is_float
from opvet.operators.lookup import find_operator
from opvet.suite.jobs import Settings, build_job

Scope = MutableMapping[str, Value | Unknown]

_RANDOM = frozenset({"Bernoulli", "Multinomial", "RandomNormalLike", "RandomUniformLike"})


class Stored(NamedTuple):
    """One run of a model, by tensor name."""

    inputs: Mapping[str, Value | Unknown]
    outputs: Mapping[str, Value | Unknown]
    tolerance: Mapping[str, float] | None = None  # if its authors state one that should beat opvet's


class Layer(NamedTuple):
    test: Test
    nodes: list[str]  # the names of all that give this test


class Walk:
    """With a stored run, nodes keep all their values, and those that give its outputs expect them."""

    def __init__(
        self,
        model: onnx.ModelProto,
        folder: Path,
        operators: Mapping[str, Operator],
        dims: Mapping[str, int],
        stored: Stored | None = None,
    ) -> None:
        self._model, self._folder, self._dims, self._stored = model, folder, dims, stored
        self._settings = Settings(operators)
        self._opsets = {"" if each.domain == "ai.onnx" else each.domain: each.version for each in model.opset_import}
        self._layers: dict[str, Layer] = {}
        self._unchecked = set(stored.outputs if stored else ())

    def layers(self) -> list[Layer]:
        self._graph(self._model.graph, {}, self._stored.inputs if self._stored else {})
        for name in sorted(self._unchecked):
            source = "an operator that opvet can run on the stored inputs"
            reason = f"the stored output '{name}' does not come from {source}"
            self._add(name, {"op": "Identity", "unsupported": reason})
        return list(self._layers.values())

    def _graph(self, graph: onnx.GraphProto, outer: Scope, given: Mapping[str, Value | Unknown]) -> Scope:
        scope: Scope = ChainMap({}, outer)
        declared = {info.name: info.type for info in (*graph.value_info, *graph.output)}
        for info in graph.input:
            scope[info.name] = of_declaration(info.name, info.type, self._dims) or Unknown("has no stated shape")
        for tensor in graph.initializer:
            scope[tensor.name] = of_tensor(tensor, self._folder, constant=True)
        for sparse in graph.sparse_initializer:
            scope[sparse.values.name] = Unknown("is a sparse tensor")
        scope.update(given)
        for node in graph.node:
            label = node.name or next(iter(node.output), "")
            for name in filter(None, node.input):
                require(name in scope, f"the node '{label}' reads '{name}', which nothing before it gives")
            outputs = self._node(node, label, scope)
            for name, value in zip(filter(None, node.output), [*outputs, *[None] * len(node.output)], strict=False):
                value = value or of_declaration(name, declared.get(name, onnx.TypeProto()), self._dims)
                scope[name] = value or Unknown(f"has an unknown shape, as it follows the {node.op_type} '{label}'")
        return scope

    def _node(self, node: onnx.NodeProto, label: str, scope: Scope) -> Sequence[Value | Unknown | None]:
        """Adds the node's test, and returns what is known of the outputs that it names."""
        if operator_name(node) == "Constant":
            return [of_constant(node, self._folder)]
        inputs = [scope[name] if name else None for name in node.input]
        while inputs and inputs[-1] is None:
            inputs.pop()
        try:
            for name, value in zip(node.input, inputs, strict=False):
                if isinstance(value, Unknown):
                    raise InvalidCase(f"its input '{name}' {value.reason}")
            return self._checked(node, label, [value for value in inputs if not isinstance(value, Unknown)])
        except (InvalidCase, Invalid) as error:
            self._add(label, {**described(node, inputs), "unsupported": str(error).replace("$", "_")})
            self._unchecked -= set(node.output)
        if self._stored is None and (branch_outputs := self._subgraphs(node, scope)):
            return branch_outputs
        lost = next((value for value in inputs if isinstance(value, Unknown) and "unknown shape" in value.reason), None)
        return [] if lost else self._inferred(node, inputs)

    def _checked(self, node: onnx.NodeProto, label: str, inputs: list[Value | None]) -> list[Value]:
        name = operator_name(node)
        expected = self._expected(node, inputs)
        is_known = name in self._settings.operators
        require(is_known or (expected and name not in _RANDOM), f"opvet has no reference for {name}")
        operator = find_operator(name, self._settings.operators)
        test, settings = node_test(node, operator, self._opsets, inputs, self._stored is not None)
        if expected:
            test |= self._expectation(node, expected, operator, inputs)
        case = build_job(test, self._settings, label).case
        self._add(label, test, settings)
        self._unchecked -= set(node.output if expected else ())

        is_constant = all(value is None or value.constant for value in inputs)
        # These two need no values, so whatever computes a shape can be followed.
        is_computable = name in ("Shape", "Size") or all(value is None or value.load for value in inputs)
        compute = cache(partial(_evaluated, operator, case, inputs))
        loads = [
            partial(lambda i: compute()[i], i) if is_computable and is_known else None for i in range(len(case.outputs))
        ]
        return [Value(y.dtype, y.shape, load, is_constant, True) for y, load in zip(case.outputs, loads, strict=True)]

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
                return {"tolerance": stated or _rough_tolerance(x, follows_others)}
            return {} if name else None

        if stated or follows_others or operator.allowance is None:
            keys["outputs"] = [output(name, x) for name, x in zip(node.output, arrays, strict=True)]
        return keys

    def _add(self, label: str, test: Test, settings: Sequence[bytes] = ()) -> None:
        forms = [tensor and {**tensor, "values": None} for tensor in test.get("inputs", ())]
        attrs = {
            name: (value.dtype, value.tobytes()) if isinstance(value, np.ndarray) else value
            for name, value in sorted(test.get("attrs", {}).items())
        }
        place = self._stored and len(self._layers)  # the nodes of a stored run have their own values, and never merge
        key = repr(({**test, "inputs": forms, "attrs": attrs, "expect": None}, settings, place))
        self._layers.setdefault(key, Layer(test, [])).nodes.append(label)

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
        return [of_declaration(name, found[name], {}) if name in found else None for name in node.output if name]


def _rough_tolerance(expected: Array, follows_others: bool) -> dict[str, float]:
    """Where no allowance applies: the operator has none, or the stored run also carries earlier nodes' errors."""
    share = 1e-2 if expected.itemsize <= 2 else 1e-4 if follows_others else 1e-6
    largest = np.abs(expected.astype(np.float64)).max(initial=0, where=np.isfinite(expected))
    return {"rtol": max(share, 1e-3), "atol": max(share * float(largest), 1e-7)}


def _evaluated(operator: Operator, case: Case, inputs: Sequence[Value | None]) -> list[Array]:
    def array(x: Value) -> Array:
        if x.load and operator.name not in ("Shape", "Size"):
            return x.load()
        return np.broadcast_to(np.zeros((), x.dtype), x.shape)

    return operator.evaluate(case, [None if x is None else array(x) for x in inputs])
