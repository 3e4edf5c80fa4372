"""The base class of a backend for a runtime that takes ONNX models."""

import os
import re
import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import onnx

from opvet.core.backend import Backend
from opvet.core.case import Case
from opvet.core.errors import Unsupported
from opvet.core.onnx_model import OnnxCase, to_onnx
from opvet.core.opsets import older_opsets
from opvet.numerics.formats import Array, DType

Feeds = dict[str, Array]

# Inputs that are attributes in all but name; then those that the pattern misses, and those that it takes wrongly.
_PARAMETER = re.compile(
    r"(\w+_)?(shape|scales?|zero_point)|axes|axis|sizes|roi|pads|constant_value|starts|ends|steps|split|repeats"
    r"|K|k|depth|start|limit|delta|min|max|seqlens_k|total_sequence_length"
    r"|size|count|(dft|frame)_length|frame_step|num_mel_bins|sample_rate|\w+_(hertz|threshold|per_class)"
)
_PARAMETERS_OF = {("ConstantOfShape", "input"), ("Compress", "condition"), ("OneHot", "values")}
_WEIGHTS = {("Attention", "K")}


class OnnxBackend(Backend):
    """Set `name` and write `run_model`, or `load_model` to keep loading out of the timings."""

    max_opset: int | None = None  # the newest that the runtime reads
    constant_parameters: bool = False  # whether shapes, axes, scales and the like are put in the model
    unsupported_errors: str | None = None  # a regular expression for "ErrorType: message"

    def run_model(self, model: onnx.ModelProto, feeds: Feeds) -> Sequence[Array]:
        """The model's outputs, in order. `feeds` are in the order of its inputs."""
        raise NotImplementedError(f"{type(self).__name__} defines neither run_model() nor load_model()")

    def load_model(self, model: onnx.ModelProto, feeds: Feeds) -> Callable[[], Sequence[Array]]:
        """Returns the call that runs it. If it is refused here, the older opsets of the same meaning are tried."""
        return lambda: self.run_model(model, feeds)

    def saved(self, model: onnx.ModelProto) -> str:
        """The path of a file that holds the model until the next is saved."""
        path = os.path.join(self._folder.name, "case.onnx")
        onnx.save(model, path)
        return path

    @cached_property
    def _folder(self) -> tempfile.TemporaryDirectory[str]:
        return tempfile.TemporaryDirectory(prefix="opvet-")

    def close(self) -> None:
        if "_folder" in self.__dict__:
            self._folder.cleanup()

    def prepare(self, case: Case, inputs: list[Array | None]) -> Callable[[], Sequence[Array]]:
        refusals = []
        for built in self.models(case, inputs):
            try:
                run = self.load_model(built.model, built.feeds)
                break
            except Exception as error:
                refusals.append(self._as_refusal(error, built.model))
        else:
            raise refusals[0]
        for note in built.notes:
            self.note(note)

        def call() -> Sequence[Array]:
            try:
                return run()
            except Exception as error:
                raise self._as_refusal(error, built.model) from None

        return call

    def models(self, case: Case, inputs: list[Array | None], through: DType | None = None) -> Iterator[OnnxCase]:
        """The case at each opset that keeps its meaning, newest first. There is at least one, or else Unsupported."""
        case, notes = _with_constant_parameters(case) if self.constant_parameters else (case, [])
        built, cap = to_onnx(case, inputs, through=through), self.max_opset or case.opset
        if case.opset <= cap:
            yield built._replace(notes=[*built.notes, *notes])
        # Searched only when the model as written will not do.
        opsets = list(older_opsets(built.model, case, cap))
        if case.opset > cap and not opsets:
            raise Unsupported(f"{self.name} reads opset {cap} at most, which cannot express this {case.op}")
        for opset in opsets:
            older = to_onnx(case, inputs, opset=opset, through=through)
            yield older._replace(notes=[*older.notes, *notes, f"run at opset {opset}, in which it means the same"])

    def _as_refusal(self, error: Exception, model: onnx.ModelProto) -> Unsupported:
        """Raises the error if it is not one."""
        if isinstance(error, Unsupported):
            return error
        text = f"{type(error).__name__}: {error}"
        if self.unsupported_errors and (found := re.search(self.unsupported_errors, text)):
            line = text[text.rfind("\n", 0, found.start()) + 1 :].partition("\n")[0]
            return Unsupported(f"{self.name} refuses it: {line.strip()}")
        if not isinstance(error, MemoryError) and (problem := _type_error(model)):
            return Unsupported(f"ONNX does not define it at opset {model.opset_import[0].version}: {problem}")
        raise error


def _with_constant_parameters(case: Case) -> tuple[Case, list[str]]:
    parameters = {
        name
        for step in case.graph
        for tensor, name in zip(step.case.inputs, step.inputs, strict=True)
        if tensor and _is_parameter(step.case.op, tensor.name)
    }
    names = [tensor.name for tensor in case.inputs if tensor and not tensor.constant and tensor.name in parameters]
    if names and all(tensor.name in parameters for tensor in case.inputs if tensor):
        raise Unsupported(f"all of this {case.op}'s inputs would be constants, so it would be folded and no kernel run")
    inputs = tuple(x._replace(constant=True) if x and x.name in names else x for x in case.inputs)
    return case._replace(inputs=inputs), [f"made constant: {', '.join(names)}"] if names else []


def _is_parameter(op: str, name: str) -> bool:
    return (op, name) in _PARAMETERS_OF or ((op, name) not in _WEIGHTS and bool(_PARAMETER.fullmatch(name)))


def _type_error(model: onnx.ModelProto) -> str | None:
    """opvet judges more types than ONNX allows, and a runtime that refuses one of those is right."""
    # Without the outputs' declarations, so that a shape that ONNX infers wrongly is no excuse.
    graph = onnx.GraphProto(node=model.graph.node, input=model.graph.input, initializer=model.graph.initializer)
    bare = onnx.ModelProto(ir_version=model.ir_version, opset_import=model.opset_import, graph=graph)
    try:
        onnx.shape_inference.infer_shapes(bare, check_type=True)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError) as error:
        found = re.search(r"\w+ (typestr: \w+, has unsupported|has inconsistent) type.*", str(error))
        return found[0] if found else None
    return None
