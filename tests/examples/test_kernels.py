"""Each kernel of examples/kernels passes as it is, and fails with a fault planted in its source."""

import contextlib
import os
import runpy

import pytest
import torch

import opvet
from support import ROOT

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # before any test imports Triton, which reads it once

FOLDER = ROOT / "examples" / "kernels"
TYPES = ["float32", "float16", "bfloat16"]
DTYPES = pytest.mark.parametrize("dtype", TYPES)
# By example and name: the text to replace, what takes its place, and what the failure must name.
FAULTS = {
    "flash_attention": {
        "no rescaling of the sum": ("total * shrink +", "total +", "output"),
        "log-sum-exp in base 2": ("peak + tl.log(total)", "peak + tl.log2(total)", r"output\[1\]"),
        "dK 3% too large": ("dk * scale,", "dk * scale * 1.03,", "grad"),
        "half of delta": ("- delta[:, None]", "- delta[:, None] / 2", "grad"),
    },
    "add_rms_norm": {
        "eps outside the root": (
            "tl.rsqrt(tl.sum(total * total) / n + eps)",
            "1 / (tl.sqrt(tl.sum(total * total) / n) + eps)",
            "x",
        ),
        "mean over the padded row": ("/ n + eps", "/ BLOCK + eps", "x"),
        "residual not written": ("    tl.store(Residual + places, total, inside)\n", "", "residual"),
    },
    "swiglu": {
        "rows taken for contiguous": ("y, gate.stride(0), n", "y, n, n", "output"),
        "a term of the derivative lost": ("(1 + gate * (1 - opening))", "(1 + gate * (1 - opening) * opening)", "gate"),
        "dUp 2% too large": ("dy * gate * opening,", "dy * gate * opening * 1.02,", "SwiGLU is wrong.* of up"),
    },
    "cross_entropy": {
        "padding read as zeros": ('columns < n, -float("inf"))', "columns < n, 0.0)", "output"),
        "log-sum-exp stored in bfloat16": ("Lse + row, lse)", "Lse + row, lse.to(tl.bfloat16))", "logits"),
        "a gradient for ignored rows": ("tl.load(dLosses + row), 0.0)", "tl.load(dLosses + row), 1.0)", "logits"),
    },
    "paged_attention": {
        "one slot too many": ("< lengths", "<= lengths", "output"),
        "pages merged without their peaks": ("(parts * shares).sum(-2) / (p * shares)", "parts.sum(-2) / p", "output"),
        "scale 3% too large": ("size**-0.5", "size**-0.5 * 1.03", "output"),
    },
    "varlen_attention": {
        "sees the end of the sequence before": ("first[:, None] <= block", "first[:, None] - 1 <= block", "output"),
        "no rescaling of the output": ("out * shrink +", "out +", "output"),
    },
    "rope": {
        "positions in float16": ("outer(positions.float()", "outer(positions.half().float()", "output"),
        "dk rotated forwards": ("rotated(dk, -context", "rotated(dk, context", "k"),
    },
    "adam": {
        "eps inside the root": (
            "(square.sqrt() * correction + eps)",
            "((square + eps).sqrt() * correction)",
            "weights",
        ),
        "a step behind": ("lr / (1 - betas[0] ** step)", "lr / (1 - betas[0] ** (step - 1))", "weights"),
        "the square in bfloat16": ("(g * g - square)", "((g * g).bfloat16() - square)", "weights"),
    },
    "fp8_matmul": {
        "the first block's scale throughout": ("b_scales[:, block]", "b_scales[:, 0]", "output"),
        "the last term dropped": ("x.float() @ w.float().T", "x.float()[:, :-1] @ w.float()[:, :-1].T", "output"),
        "scales 1% too large": ("T * scales", "T * scales * 1.01", "output"),
    },
    "int4_matmul": {
        "nibbles swapped": ("(pairs % 16, pairs // 16)", "(pairs // 16, pairs % 16)", "output"),
        "scales in float8": ("scales[:, group].float()", "scales[:, group].to(torch.float8_e5m2).float()", "output"),
    },
    "expert_routing": {
        "one of a tie taken twice": (
            "logits.shape[-1] - 1 - place",
            "(logits == value).int().argmax(-1, True)",
            "output",
        ),
        "the rest of a tie skipped": ("scatter(-1, place, -torch.inf)", "masked_fill(left == value, -1e4)", "output"),
        "not normalised": (".softmax(-1), torch", ".exp() / logits.float().exp().sum(-1, True), torch", "output"),
    },
}


@pytest.fixture(autouse=True)
def _on_the_best_device():
    torch.manual_seed(0)
    with torch.device("cuda") if torch.cuda.is_available() else contextlib.nullcontext():
        yield


def check_of(path):
    if "import triton" in path.read_text(encoding="utf-8"):
        pytest.importorskip("triton")
    return runpy.run_path(str(path))["check"]


def test_the_example_of_the_manual(monkeypatch):
    pytest.importorskip("triton")
    monkeypatch.syspath_prepend(FOLDER)
    page = (ROOT / "docs" / "functions.md").read_text(encoding="utf-8")
    code = page.partition("```python")[2].partition("```")[0]
    exec(code, {})
    with pytest.raises(AssertionError, match="SwiGLU is wrong"):
        exec(code.replace("* up", "* up * 1.02"), {})


def test_every_example_has_faults():
    assert {path.stem for path in FOLDER.glob("*.py")} == FAULTS.keys()


@DTYPES
@pytest.mark.parametrize("example", FAULTS)
def test_sound(example, dtype):
    assert check_of(FOLDER / f"{example}.py")(getattr(torch, dtype)).used <= 1


@DTYPES
@pytest.mark.parametrize("data", [{"sharpness": 8}, {"offset": 10}], ids=["peaked", "offset"])
def test_flash_attention_s_backward_is_sound_on_hard_data(data, dtype):
    assert check_of(FOLDER / "flash_attention.py")(getattr(torch, dtype), **data).used <= 1


@DTYPES
@pytest.mark.parametrize(("example", "fault"), [(example, fault) for example in FAULTS for fault in FAULTS[example]])
def test_faulty(example, fault, dtype, tmp_path):
    right, wrong, named = FAULTS[example][fault]
    source = (FOLDER / f"{example}.py").read_text(encoding="utf-8")
    assert source.count(right) == 1
    (tmp_path / f"{example}.py").write_text(source.replace(right, wrong), encoding="utf-8")
    with pytest.raises(AssertionError, match=rf"\b{named}") as failure:
        check_of(tmp_path / f"{example}.py")(getattr(torch, dtype))
    assert not isinstance(failure.value, opvet.Inconclusive)


@pytest.mark.parametrize(("dtype", "sharpness"), [(torch.float16, 1), (torch.bfloat16, 8)])
@pytest.mark.usefixtures("unscreened")
def test_flash_attention_is_sound_where_the_reference_s_weights_happen_to_round_well(dtype, sharpness):
    torch.manual_seed(8)
    assert check_of(FOLDER / "flash_attention.py")(dtype, sharpness).used <= 1


def test_the_interpreter_rounds_adds_and_sums_bfloat16_as_a_gpu_does():
    global tl  # the interpreter looks for it among the kernel's globals
    triton = pytest.importorskip("triton")
    tl = triton.language

    @triton.jit
    def mixed(X, Y, Total):
        x = tl.load(X + tl.arange(0, 64))
        tl.store(Y + tl.arange(0, 64), tl.where(x > -x, x * x + x, -x))
        tl.store(Total, tl.sum(tl.where(tl.arange(0, 64) < 2, x, 0.0)))

    def kernel(x):
        mixed[(1,)](x, y := torch.empty_like(x), total := x.new_empty(()))
        return y, total

    x = torch.randn(64).bfloat16()
    opvet.check(kernel, lambda x: (torch.where(x > 0, x * x + x, -x), x[:2].sum()), (x,))
