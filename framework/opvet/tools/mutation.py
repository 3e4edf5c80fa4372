"""Mutants of any operator: kernels that ignore one attribute, one optional input, or one input's strides."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from opvet.cases.binding import bind_outputs
from opvet.cases.inputs import make_inputs
from opvet.cases.mistakes import Invalid
from opvet.core.case import Case
from opvet.core.data import Data
from opvet.core.errors import InvalidCase
from opvet.core.job import Job
from opvet.core.layouts import as_row_major
from opvet.core.operator import Inputs, Operator
from opvet.judge.expectation import Expectation
from opvet.judge.verdict import judge
from opvet.numerics.formats import DTYPES, Array, is_float
from opvet.operators.lookup import operator_of

_CONVOLUTIONS = """Conv ConvInteger ConvIntegerBias ConvTranspose ConvTransposeIntegerBias DeformConv FusedConv
    QLinearConv"""
# No case could show that a kernel ignores these, so they give no mutants. Operators are named without their domains.
LEFT_OUT = {
    "it permits less precision, or asks for more than a verdict demands": """
        stash_type softmax_precision QuantizeLinear.precision MatMulNBits.accuracy_level""",
    "it repeats what the weights' shape says": " ".join(
        ["hidden_size", *(f"{op}.kernel_shape" for op in _CONVOLUTIONS.split())]
    ),
    "the result is right either way": "Dropout.seed LinearAttention.chunk_size TopK.sorted QLinearSoftmax.x_zero_point",
    "its values are not read": "Shape.data Size.data EyeLike.input CastLike.target_type",
    "the reference has no meaning for it": """
        MatMulNBits.weight_prepacked FusedGemm.activation_gamma EmbedLayerNormalization.mask_index_type
        Attention.do_rotary Attention.rotary_embedding_dim Attention.past_present_share_buffer past_sequence_length
        pool_strings cache_indirection RotaryEmbedding.is_packed_batching RotaryEmbedding.scale sliding_window_cache
        qk_norm_epsilon q_norm_epsilon k_norm_epsilon q_norm_weight k_norm_weight qk_output query_seqlens
        kv_cache_bit_width k_quant_type v_quant_type GroupQueryAttention.k_scale GroupQueryAttention.v_scale""",
}
_LEFT_OUT = frozenset(" ".join(LEFT_OUT.values()).split())
_POOLED = "any type"


class Mutant(NamedTuple):
    kind: Literal["attribute", "input", "strides"]
    name: str
    step: int = 0  # of a graph
    owner: str = ""  # that step's operator

    def __str__(self) -> str:
        what = {"attribute": "", "input": "the input ", "strides": "the strides of "}[self.kind]
        return f"ignores {what}{self.name}" + (f" in step {self.step + 1}, {self.owner}" if self.owner else "")

    @property
    def advice(self) -> str:
        return {
            "attribute": f"a case whose result depends on {self.name}",
            "input": f"a case whose result depends on {self.name}",
            "strides": f"a layout for {self.name}, such as `layout: strided`",
        }[self.kind]


class Score(NamedTuple):
    op: str
    dtype: str
    caught: set[Mutant]
    survivors: list[Mutant]


def scores(
    jobs: Iterable[Job],
    operators: Mapping[str, Operator],
    seed: int = 0,
    backend: str = "",
    on_progress: Callable[[str], None] = lambda text: None,
) -> Iterator[Score]:
    """For each operator in each float type of 16 bits or more. One that has none is scored over all its types."""
    groups: defaultdict[str, defaultdict[str, list[Job]]] = defaultdict(lambda: defaultdict(list))
    for job in (job.forward for job in jobs):
        if not job.unsupported and operator_of(job.case, operators).reference is not None:
            dtype = DTYPES[job.dtype]
            groups[job.case.op][job.dtype if is_float(dtype) and dtype.itemsize > 1 else _POOLED].append(job)
    for op, by_type in groups.items():
        for name, group in by_type.items():
            if name != _POOLED or len(by_type) == 1:
                on_progress(f"{op} {name}")
                yield Score(op, name, *_score(sorted(group, key=lambda job: job.cost), operators, seed, backend))


def _score(
    jobs: Sequence[Job], operators: Mapping[str, Operator], seed: int, backend: str
) -> tuple[set[Mutant], list[Mutant]]:
    known: dict[Mutant, None] = {}
    caught: set[Mutant] = set()
    for job in jobs:
        mutants = dict(_mutants(job, operators))
        known |= dict.fromkeys(mutants)
        if due := [mutant for mutant, can_show in mutants.items() if can_show and mutant not in caught]:
            caught.update(_caught(job, due, operators, seed, backend))
    return caught, [mutant for mutant in known if mutant not in caught]


def _mutants(job: Job, operators: Mapping[str, Operator]) -> Iterator[tuple[Mutant, bool]]:
    """Each with whether this case could show it. A fused kernel need have only what its steps state."""
    case = job.case
    for number, step in enumerate(case.graph):
        own, place = step.case, (number, step.case.op) if case.steps else (0, "")
        operator = operator_of(own, operators)
        signature = operator.signature_at(own.opset)
        defaults = {name: each.default for name, each in (signature.attrs or {}).items() if not each.required}
        defaults = dict.fromkeys(own.attrs) if signature.attrs is None else defaults
        found = {
            Mutant("attribute", name, *place): name in own.attrs and not np.array_equal(own.attrs[name], default)
            for name, default in defaults.items()
            if list(operator.choices.get(name, ())) != [default]
        }
        for position, parameter in enumerate(signature.inputs):
            if parameter.optional and not parameter.variadic:
                found[Mutant("input", parameter.name, *place)] = any(own.inputs[position : position + 1])
        for mutant, is_stated in found.items():
            if (is_stated or not case.steps) and not _is_left_out(own.op, mutant.name):
                yield mutant, is_stated
    for name, positions in _drawn_inputs(job, operators).items():
        if not _is_left_out(case.op, name):
            yield Mutant("strides", name), any(case.input(position).layout for position in positions)


def _is_left_out(op: str, name: str) -> bool:
    return name in _LEFT_OUT or f"{op.rpartition('.')[2]}.{name}" in _LEFT_OUT


def _drawn_inputs(job: Job, operators: Mapping[str, Operator]) -> dict[str, list[int]]:
    """Their positions by name, where the members of a variadic input count as one. Literals are mostly settings."""
    formal = operator_of(job.case, operators).signature_at(job.case.opset).inputs
    positions = defaultdict(list)
    for position, (tensor, source) in enumerate(zip(job.case.inputs, job.sources, strict=True)):
        if tensor and tensor.size > 1 and (isinstance(source, Data) or tensor.layout):
            positions[formal[min(position, len(formal) - 1)].name].append(position)
    return positions


def _caught(
    job: Job, mutants: Sequence[Mutant], operators: Mapping[str, Operator], seed: int, backend: str
) -> Iterator[Mutant]:
    case, operator = job.case, operator_of(job.case, operators)
    inputs = make_inputs(operator, case, job.sources, seed)
    expectation = Expectation(operator, case, inputs, job.expect)
    tolerances = [job.rule_for(backend, y.name).tolerance for y in case.outputs]

    def fails(outputs: list[Array] | None) -> bool:
        return outputs is None or not judge(expectation, outputs, tolerances, explains=False).passed

    # A case that fails the right answer too says nothing about a mutant.
    if job.expect and fails(operator.evaluate(case, inputs)):
        return
    for mutant in mutants:
        if mutant.kind == "strides":
            positions = _drawn_inputs(job, operators)[mutant.name]
            altered = case, [as_row_major(x) if x is not None and i in positions else x for i, x in enumerate(inputs)]
        else:
            altered = _without(mutant, case, inputs, operators)
        is_same_form = bool(case.steps) or _form(operator, *altered, seed) == _form(operator, case, inputs, seed)
        if fails(_outputs(operator, *altered) if is_same_form else None):
            yield mutant


def _without(
    mutant: Mutant, case: Case, inputs: Inputs, operators: Mapping[str, Operator]
) -> tuple[Case, list[Array | None]]:
    step = case.graph[mutant.step]
    own, signature = step.case, operator_of(step.case, operators).signature_at(step.case.opset)
    if mutant.kind == "attribute":
        default = signature.attrs and signature.attrs[mutant.name].default
        attrs = {name: default if name == mutant.name else value for name, value in own.attrs.items()}
        step = step._replace(case=own._replace(attrs={name: x for name, x in attrs.items() if x is not None}))
    else:
        position = [parameter.name for parameter in signature.inputs].index(mutant.name)
        step = step._replace(case=own._replace(inputs=_omitting(own.inputs, position)))
        step = step._replace(inputs=_omitting(step.inputs, position))
        inputs = inputs if case.steps else _omitting(inputs, position)
    steps = tuple(step if number == mutant.step else each for number, each in enumerate(case.steps))
    return case._replace(steps=steps) if steps else step.case, list(inputs)


def _omitting(items: Sequence[Any], position: int) -> tuple[Any, ...]:
    return (*items[:position], None, *items[position + 1 :])


def _form(operator: Operator, case: Case, inputs: Inputs, seed: int) -> object:
    """The outputs' shapes and types, which some references take from the case without working them out."""
    try:
        return bind_outputs(operator, case._replace(outputs=()), inputs, {}, seed)[0].outputs
    except (InvalidCase, Invalid):
        return None


def _outputs(operator: Operator, case: Case, inputs: Inputs) -> list[Array] | None:
    try:
        return operator.evaluate(case, inputs)
    except Exception:  # such as for an index that is read from the wrong place; a kernel would fail as well
        return None
