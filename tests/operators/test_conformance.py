"""The built-in `conformance` suite."""

from collections import defaultdict

import onnx.defs
import pytest

from opvet.core.case import DEFAULT_OPSET
from opvet.numerics.formats import FLOAT32, NAMES
from opvet.operators.lookup import main_position, takes
from opvet.tools import mutation
from opvet.tools.audit import audit
from opvet.tools.catalogue import FAULTS
from opvet.tools.mutation import scores
from support import OPERATORS, ROOT, jobs_of

FLOATS = ("bfloat16", "float16", "float32", "float64")
# Besides what `mutation.LEFT_OUT` lists, with its reasons, as giving no mutant at all.
SURVIVORS = {
    ("Dropout", "ignores ratio"): "it is an attribute only before opset 12, where Dropout does not train",
    (
        "DequantizeLinear+Softmax+QuantizeLinear",
        "ignores the input x_zero_point in step 1, DequantizeLinear",
    ): "a softmax is the same whatever is added to its row",
}
WITHOUT_REFERENCE = {
    "random": "Bernoulli Multinomial RandomNormal RandomNormalLike RandomUniform RandomUniformLike",
    "of text or files": "ImageDecoder RegexFullMatch StringConcat StringNormalizer StringSplit",
    "with graphs as attributes": "If Loop Scan",
    "of optional values, or with no kernel": "Constant OptionalGetElement OptionalHasElement",
}
MISSED = {
    "tenstorrent/tt-metal#56517": "Gelu's allowance is absolute in its tails, as shipped kernels need",
    "microsoft/onnxruntime#10491": "so is Softplus's",
    "pytorch/pytorch#20551": "a float32 sum in any order is sound, however long",
    "pytorch/pytorch#54293": "likewise",
    "vllm-project/vllm#47367": "the error is within a sigmoid's absolute allowance",
    "microsoft/onnxruntime#16203": "one of ONNX's own tests counts the overhang, so both readings pass",
    "ml-explore/mlx#577": "ONNX leaves NaN in a maximum open",
    "pytorch/pytorch#33197": "likewise",
    "ml-explore/mlx#1895": "float32 arithmetic may flush subnormals",
    "openvinotoolkit/openvino#37967": "ONNX leaves integer overflow open",
}
ONLY_IN_LARGE = {
    "NVIDIA/cutlass#1412",
    "flagos-ai/FlagGems#308",
    "microsoft/onnxruntime#16039",
    "ml-explore/mlx#2504",
    "pytorch/pytorch#111634",
    "pytorch/pytorch#13386",
    "pytorch/pytorch#195163",
    "tensorflow/tfjs#5378",
}


@pytest.fixture(scope="module")
def jobs():
    return jobs_of("conformance")


def test_it_names_every_operator_and_states_no_answer(jobs):
    assert len(jobs) >= 10_000
    assert sorted(OPERATORS.keys() - {job.case.op for job in jobs}) == []
    assert [job.case.id for job in jobs if job.expect] == []


def test_no_fault_of_the_catalogue_slips_through(jobs):
    central = {(kernel.name, op) for kernel in FAULTS for op in kernel.ops}
    ops = {op for _, op in central}
    found = audit([job for job in jobs if job.case.op in ops], OPERATORS, with_mutants=False)
    assert found.tried > 300
    assert (found.unaudited, found.false_alarms) == (set(), [])
    assert [gap for gap in found.gaps if (gap.fault, gap.op) in central] == []


def test_only_these_operators_of_onnx_have_no_reference():
    latest = [schema for schema in onnx.defs.get_all_schemas() if not schema.domain]
    on_tensors = {
        schema.name
        for schema in latest
        if all(any(name.startswith("tensor(") for name in each.types) for each in (*schema.inputs, *schema.outputs))
    }
    assert on_tensors - OPERATORS.keys() == set(" ".join(WITHOUT_REFERENCE.values()).split())


def _types_by_operator(jobs):
    types = defaultdict(set)
    for job in jobs:
        types[job.case.op].add(job.dtype)
    return types


def test_every_operator_of_floats_has_every_float_type(jobs):
    types = _types_by_operator(jobs)
    allowed = {
        op: _float_types(operator) for op, operator in OPERATORS.items() if takes(operator, DEFAULT_OPSET, FLOAT32)
    }
    assert {op: sorted(wanted - types[op]) for op, wanted in allowed.items() if wanted - types[op]} == {}


def _float_types(operator):
    formal = operator.signature_at(DEFAULT_OPSET).inputs
    return {NAMES[dtype] for dtype in formal[main_position(operator, formal)].dtypes} & {*FLOATS}


def test_no_mutant_survives_but_those_listed(jobs, monkeypatch):
    """They are run in each operator's coarsest float type, which hides the most. The others need a case for each."""
    types = _types_by_operator(jobs)
    coarsest = {op: next((name for name in FLOATS if name in names), None) for op, names in types.items()}
    coarsest |= dict.fromkeys(op for op, _ in SURVIVORS)
    found = list(scores((job for job in jobs if coarsest[job.case.op] in (job.dtype, None)), OPERATORS))
    assert sum(len(score.caught) for score in found) > 1000
    monkeypatch.setattr(mutation, "_caught", lambda job, mutants, *_: mutants)
    found += scores(jobs, OPERATORS)
    assert {(score.op, str(mutant)) for score in found for mutant in score.survivors} == SURVIVORS.keys()


def test_each_scale_has_the_shape_of_its_zero_point(jobs):
    """opvet's reference broadcasts them, but ONNX lets a runtime refuse that."""
    for step in (step.case for job in jobs for step in job.case.graph):
        shapes = {x.name: x.shape for x in step.inputs if x}
        scales = {name.removesuffix("scale"): shape for name, shape in shapes.items() if name.endswith("_scale")}
        assert all(shapes.get(f"{name}zero_point", shape) == shape for name, shape in scales.items()), step.id


def test_the_imitations_of_public_reports_are_found(jobs, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    from reports import finder
    from tuned_reports import REPORTS

    by_operator = defaultdict(list)
    for job in [*jobs, *jobs_of("llm-kernels")]:
        by_operator[job.case.op].append(job)
    small = [report for kind, reports in REPORTS.items() if kind != "offsets" for report in reports]
    assert {report.source for report in small if not finder(report, by_operator)} == MISSED.keys() | ONLY_IN_LARGE
