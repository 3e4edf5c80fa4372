"""One operation of a shape list, and how it becomes a row of a test that many such share."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from opvet.core.importer import Entry


class Layer(NamedTuple):
    """`name` is its test's, and tells it from layers with another operator, other inputs or other attributes."""

    name: str
    op: str
    inputs: dict[str, dict[str, Any]]  # by ONNX name, each with the keys that a suite gives a tensor
    attrs: dict[str, Any]
    output: dict[str, Any]
    unsupported: str = ""
    more_outputs: int = 0  # optional ones that are asked for too

    def refused(self, reason: str) -> "Layer":
        """The first reason stands."""
        return self._replace(unsupported=self.unsupported or reason)

    def entry(self, label: str, file: str | Path, line: int, dtype: str | None = None) -> Entry:
        row: dict[str, Any] = {"label": label} if dtype is None else {"label": label, "dtype": dtype}

        def variable(name: str, value: Any) -> Any:
            if isinstance(value, dict):
                return {key: variable(name, item) for key, item in value.items()}  # data, which has one key
            row[name] = [value] if isinstance(value, list) else value
            return f"${name}"

        def tensor(name: str, keys: dict[str, Any]) -> dict[str, Any]:
            return {key: variable(name if key in ("shape", "values") else f"{name}_{key}", keys[key]) for key in keys}

        inputs = {name: tensor(name, keys) for name, keys in self.inputs.items()}
        test = {
            "name": f"{self.name}-unsupported" if self.unsupported else self.name,
            "op": self.op,
            "inputs": {
                name: keys["shape"] if len(keys) == 1 and "shape" in keys else keys for name, keys in inputs.items()
            },
            "attrs": {name: variable(name, value) for name, value in self.attrs.items()},
            "outputs": [tensor("out", self.output), *[{}] * self.more_outputs],
        }
        if self.unsupported:
            test["unsupported"] = variable("reason", self.unsupported.replace("$", ""))
        return Entry(test, file, line, row)


def shaped(*sizes: int) -> dict[str, Any]:
    return {"shape": list(sizes)}


class Window(NamedTuple):
    """One axis of a convolution or a pool, whose output's size is given and decides the trailing padding."""

    size: int
    kernel: int
    stride: int
    dilation: int
    before: int
    output: int

    @property
    def extent(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def after(self) -> int:
        """Negative if the last inputs are never read."""
        return (self.output - 1) * self.stride + self.extent - self.size - self.before

    def cropped(self) -> "Window":
        """ONNX has no negative padding. Unread inputs stay where rounding down passes over them, and else go."""
        size = self.size + min(self.before, 0) + min(self.after + self.stride - 1, 0)
        return self._replace(size=size, before=max(self.before, 0))


def window_attrs(windows: Sequence[Window]) -> dict[str, Any]:
    return {
        "strides": [each.stride for each in windows],
        "pads": [each.before for each in windows] + [max(each.after, 0) for each in windows],
        "dilations": [each.dilation for each in windows],
    }


def _sliding(name: str, op: str, batch: int, reads: int, writes: int, windows: Sequence[Window]) -> Layer:
    windows = [each.cropped() for each in windows]
    x = shaped(batch, reads, *(max(each.size, 0) for each in windows))
    y = shaped(batch, writes, *(each.output for each in windows))
    reason = "every window lies in the padding" if any(each.size < 1 for each in windows) else ""
    return Layer(name, op, {"X": x}, window_attrs(windows), y, reason)


def convolution(name: str, batch: int, reads: int, writes: int, groups: int, windows: Sequence[Window]) -> Layer:
    layer = _sliding(name, "Conv", batch, reads, writes, windows)
    layer.inputs["W"] = shaped(writes, reads // groups, *(each.kernel for each in windows))
    layer.attrs["group"] = groups
    return layer


def pool(name: str, op: str, batch: int, channels: int, windows: Sequence[Window], **attrs: int) -> Layer:
    layer = _sliding(name, op, batch, channels, channels, windows)
    return layer._replace(attrs={"kernel_shape": [each.kernel for each in windows], **layer.attrs, **attrs})


def data_gradient(name: str, batch: int, reads: int, writes: int, groups: int, windows: Sequence[Window]) -> Layer:
    """The gradient of that convolution's input, from its output's gradient and its weights."""
    x = shaped(batch, writes, *(each.output for each in windows))
    w = shaped(writes, reads // groups, *(each.kernel for each in windows))
    extras = [max(-each.after, 0) for each in windows]
    attrs = {**window_attrs(windows), "output_padding": extras, "group": groups}
    layer = Layer(name, "ConvTranspose", {"X": x, "W": w}, attrs, shaped(batch, reads, *(w.size for w in windows)))
    if any(each.before < 0 or -each.after >= max(each.stride, each.dilation) for each in windows):
        return layer.refused("the output has a border that no input reaches, wider than ConvTranspose can add")
    return layer


def with_bias(layer: Layer, *shape: int) -> Layer:
    bias = "C" if layer.op == "Gemm" else "B"
    return layer._replace(name=f"{layer.name}-bias", inputs={**layer.inputs, bias: shaped(*shape)})


def gemm(name: str, rows: int, length: int, columns: int, **attrs: float) -> Layer:
    a = shaped(length, rows) if attrs.get("transA") else shaped(rows, length)
    b = shaped(columns, length) if attrs.get("transB") else shaped(length, columns)
    return Layer(name, "Gemm", {"A": a, "B": b}, attrs, shaped(rows, columns))
