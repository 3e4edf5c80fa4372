"""The groups of neighbouring nodes that a runtime may fuse, each as a test with steps."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

from opvet.core.case import Step, Tensor
from opvet.core.operator import Operator
from opvet.importers.onnx_levels import fit_levels
from opvet.importers.onnx_nodes import Node, Test, follow_dtype, tensor_keys
from opvet.numerics.formats import INT64, is_float
from opvet.suite.writing import written_step

# A layer normalisation that is spelt out has nine nodes. DequantizeLinears do not count.
_MOST_NODES = 9
_NEED_POSITIVE_DATA = frozenset({"Sqrt", "Log", "Reciprocal"})
_STATE_TYPES = ("Cast", "CastLike", "QuantizeLinear", "DequantizeLinear")


def _dequantises(node: Node) -> bool:
    return node.step.case.op.endswith("DequantizeLinear")


def _quantises(node: Node) -> bool:
    return node.step.case.op.rpartition(".")[2] == "QuantizeLinear"


def _narrows(node: Node) -> bool:
    """A runtime without kernels for the narrow type leaves such a Cast out, which only makes it more accurate."""
    x, y = node.step.case.input(0).dtype, node.step.case.outputs[0].dtype
    return node.step.case.op in ("Cast", "CastLike") and is_float(x) and is_float(y) and y.itemsize < x.itemsize


def _is_known(node: Node) -> bool:
    """Whether a runtime can work it out as it loads the model."""
    return all(value.load for value in node.outputs) and not _dequantises(node)


def _takes_any_values(node: Node, tensor: Tensor) -> bool:
    """An index or a size that a step computes from generated data would not be valid."""
    is_index = tensor.dtype == INT64 or (node.operator.check is not None and not is_float(tensor.dtype))
    return not is_index and tensor.name not in node.operator.static


class _Graph:
    def __init__(self, nodes: Sequence[Node], kept: Collection[str]) -> None:
        self.nodes = {node.number: node for node in nodes if not _is_known(node)}
        makers = {name: number for number, node in self.nodes.items() for name in node.step.outputs}
        self._makers: defaultdict[int, set[int]] = defaultdict(set)
        self._readers: defaultdict[int, set[int]] = defaultdict(set)
        self._ends = {makers[name] for name in kept if name in makers}  # those whose results must exist
        for number, node in self.nodes.items():
            for name, tensor in zip(node.step.inputs, node.step.case.inputs, strict=True):
                if tensor and name in makers:
                    self._makers[number].add(makers[name])
                    self._readers[makers[name]].add(number)
                    self._ends.update(() if _takes_any_values(node, tensor) else [makers[name]])

    def group_ending_in(self, last: int) -> frozenset[int]:
        """It grows backwards over nodes whose results nothing else reads, and holds one product at most.

        It stops one node before the product, and at quantised tensors. Runtimes copy a shared DequantizeLinear.
        """
        members, growing = {last}, {last} if not _dequantises(self.nodes[last]) else set()
        while len(members) < _MOST_NODES:
            has_product = any(self.nodes[number].operator.products for number in members)
            makers = {maker for number in growing for maker in self._makers[number]} - members - self._ends
            candidates = [
                number
                for number in makers
                if self._readers[number] <= members
                and not (_quantises(node := self.nodes[number]) or _dequantises(node) or _narrows(node))
                and not (has_product and node.operator.products)
            ]
            if not candidates:
                break
            members.add(number := max(candidates))
            if not any(self.nodes[reader].operator.products for reader in self._readers[number]):
                growing.add(number)
        makers = {maker for number in members for maker in self._makers[number]}
        return frozenset(members | {number for number in makers if _dequantises(self.nodes[number])})


def groups(nodes: Sequence[Node], kept: Collection[str]) -> Iterator[list[Node]]:
    """Those that no other holds, in order. `kept` names the tensors that something besides `nodes` reads."""
    graph = _Graph(nodes, kept)
    found = {last: graph.group_ending_in(last) for last in graph.nodes}
    inner = {number for last, members in found.items() for number in members - {last} if found[number] <= members}
    for last, members in found.items():
        if len(members) > 1 and last not in inner:
            yield [graph.nodes[number] for number in sorted(members)]


def group_test(group: Sequence[Node]) -> tuple[Test, list[bytes]]:
    """The test, and those of its values that set it apart. Names are by position, so that like groups are equal."""
    names: dict[str | None, str | None] = {None: None}
    inputs: dict[str, Test] = {}
    steps, settings = list[tuple[Operator, Step]](), list[bytes]()
    ops = [node.step.case.op for node in group]
    for node in group:
        for name, tensor, value in zip(node.step.inputs, node.step.case.inputs, node.inputs, strict=True):
            if name not in names and tensor and value:
                names[name] = own = f"x{len(inputs)}"
                inputs[own], setting = tensor_keys(
                    value, node.operator, tensor.name, node.step.inputs.index(name), True
                )
                settings.append(setting)
                _set_data(inputs[own], tensor, node, ops)
        results = tuple(f"t{len(steps)}_{place}" for place in range(len(node.step.outputs)))
        names |= dict(zip(node.step.outputs, results, strict=True))
        steps.append(
            (node.operator, node.step._replace(inputs=tuple(map(names.get, node.step.inputs)), outputs=results))
        )
    fit_levels(steps, inputs)
    opset = max(node.step.case.opset for node in group)
    test = {"opset": opset, "inputs": inputs, "steps": [written_step(*each, types=False) for each in steps]}
    return test, settings


def _set_data(keys: Test, tensor: Tensor, reader: Node, ops: Sequence[str]) -> None:
    """Where the data that its first reader likes would leave later steps with nothing but NaN or infinity."""
    is_cast = reader.step.case.op in ("Cast", "CastLike")
    if "values" in keys or (tensor.name in reader.operator.data and not is_cast):
        return
    if is_float(tensor.dtype) and _NEED_POSITIVE_DATA.intersection(ops[1:]):
        keys["data"] = {"uniform": [0.25, 2]}
    elif is_cast and tensor.dtype.itemsize > 1:
        keys["data"] = {"uniform": [-1, 1]} if is_float(tensor.dtype) else {"integers": [0, 1]}  # a mask, most likely


def let_dtype_change(test: Test) -> None:
    if not any(step["op"].endswith(_STATE_TYPES) for step in test["steps"]):
        follow_dtype(test, list(test["inputs"].values()), test["inputs"]["x0"]["dtype"])
