"""Puts a drawn operator between the steps that optimisers fuse it with."""

from typing import Any

from opvet.core.case import Case
from opvet.core.draw import Draw

Test = dict[str, Any]

_ACTIVATIONS = ("Relu", "LeakyRelu", "Sigmoid", "Tanh", "HardSigmoid", "HardSwish", "Gelu", "Softmax", "Identity")


def chained(test: Test, case: Case, draw: Draw) -> Test:
    """`case` is what the test gives by itself; its first input and output are floats."""
    given = test["inputs"]
    names = [tensor and tensor.name for tensor in case.inputs]
    written = given if isinstance(given, dict) else dict(zip(names, given, strict=False))
    inputs = {name: _keys(tensor) for name, tensor in written.items() if name and tensor is not None}
    first, steps = case.input(0), []
    # Only its shape changes, so the operator's own default must suit whatever comes before it.
    if "values" not in inputs[first.name] and first.ndim and first.size and draw.chance(0.6):
        steps.append(_before(first.name, list(first.shape), inputs, draw))
        names[0] = "_"
    steps.append({"op": case.op, "inputs": names, "attrs": test.get("attrs")})
    for number in range(draw.integer(0 if len(steps) > 1 else 1, 2)):
        steps.append(_after(f"operand{number}", list(case.outputs[0].shape), inputs, draw))
        if steps[-1]["op"] == "Transpose":
            break
    kept = {key: value for key, value in test.items() if key not in ("op", "attrs", "outputs")}
    return {**kept, "inputs": inputs, "steps": steps}


def _keys(tensor: Any) -> Test:
    return dict(tensor) if isinstance(tensor, dict) else {"shape": tensor}


def _before(name: str, shape: list[int], inputs: Test, draw: Draw) -> Test:
    """A step whose result has that shape."""
    kind = draw.pick(("Pad", "Transpose", "Mul", "Relu"))
    if kind == "Pad":
        starts = [draw.integer(0, min(size - 1, 2)) * (axis > 1) for axis, size in enumerate(shape)]
        inputs[name]["shape"] = [size - start for size, start in zip(shape, starts, strict=True)]
        inputs["padding"] = {"values": starts + [0] * len(shape), "constant": True}
        return {"op": kind, "inputs": [name, "padding"]}
    if kind == "Transpose":
        order = draw.subset(range(len(shape)), len(shape))
        inputs[name]["shape"] = [shape[order.index(axis)] for axis in range(len(shape))]
        return {"op": kind, "inputs": [name], "attrs": {"perm": order}}
    if kind == "Mul":
        inputs["factor"] = {"shape": draw.broadcastable(shape) if draw.chance() else [], "constant": True}
        return {"op": kind, "inputs": [name, "factor"]}
    return {"op": kind, "inputs": [name]}


def _after(name: str, shape: list[int], inputs: Test, draw: Draw) -> Test:
    if draw.chance():
        inputs[name] = {"shape": draw.broadcastable(shape) if draw.chance(0.7) else [], "constant": draw.chance(0.7)}
        op = draw.pick(("Add", "Add", "Mul", "Sub", "Div"))
        return {"op": op, "inputs": ["_", name] if op == "Div" or draw.chance(0.7) else [name, "_"]}
    if shape and draw.chance(0.25):
        return {"op": "Transpose", "attrs": {"perm": draw.subset(range(len(shape)), len(shape))}}
    return {"op": draw.pick(_ACTIVATIONS)}
