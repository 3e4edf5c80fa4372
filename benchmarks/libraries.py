"""`opvet.check` with gradients on Liger-Kernel's Triton kernels and on Hugging Face decoder layers.

    python benchmarks/libraries.py [--only NAME ...] [--types bfloat16] [--seed 0]

It needs `liger-kernel` and `transformers`. Without a GPU, Triton runs in its interpreter. A layer with PyTorch's
fused attention is checked against the same layer with plain attention.
"""

import argparse
import copy
import importlib
import os
import warnings
from collections import Counter

import torch
import torch.nn.functional as F
from trials import GAINS, outcome, with_gain

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"

import numpy as np
import transformers
import triton.language as tl
from liger_kernel import ops
from transformers.models.llama.modeling_llama import apply_rotary_pos_emb

ROWS, WIDTH = 12, 192


def complete_the_interpreter():
    """It lacks libdevice, and leaves a float argument a Python float."""
    from triton.runtime import interpreter

    def float32(values):
        return tl.tensor(interpreter.TensorHandle(np.asarray(values, np.float32), tl.float32), tl.float32)

    for module in (ops.rms_norm, ops.fused_add_rms_norm, ops.layer_norm, ops.group_norm):
        module.rsqrt = lambda x: tl.rsqrt(x)
    ops.geglu.tanh = lambda x: tl.tensor(interpreter.TensorHandle(np.tanh(x.handle.data), x.dtype), x.type)
    converted = interpreter._implicit_cvt
    interpreter._implicit_cvt = lambda x: float32([x]) if type(x) is float else converted(x)


def rms_norm(x, w):
    return w * (x.float() * torch.rsqrt(x.float().pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype)


def on_copies(kernel):
    """Several of Liger's kernels reuse their inputs' memory, which `check` would report."""
    return lambda *inputs: kernel(*(x.clone() for x in inputs))


def liger(dtype):
    """By name: the kernel, the reference and the inputs."""
    x, other, w, b = (torch.randn(shape).to(dtype) for shape in ((ROWS, WIDTH), (ROWS, WIDTH), WIDTH, WIDTH))
    q, k = (torch.randn(1, ROWS, heads, 32).to(dtype).transpose(1, 2).requires_grad_() for heads in (4, 2))
    angles = torch.rand(1, ROWS, 16).repeat(1, 1, 2) * 6
    labels = torch.randint(WIDTH, (ROWS,))
    return {
        "rms_norm": (lambda x, w: ops.LigerRMSNormFunction.apply(x, w, 1e-6), rms_norm, (x, w)),
        "add_rms_norm": (
            lambda x, r, w: ops.LigerFusedAddRMSNormFunction.apply(x, r, w, 1e-6),
            lambda x, r, w: (rms_norm(total := x + r, w), total),
            (x, other, w),
        ),
        "layer_norm": (
            lambda x, w, b: ops.LigerLayerNormFunction.apply(x, w, b, 1e-5),
            lambda x, w, b: F.layer_norm(x, w.shape, w, b),
            (x, w, b),
        ),
        "group_norm": (
            lambda x, w, b: ops.LigerGroupNormFunction.apply(x, w, b, 4, 2, 1e-5),
            lambda x, w, b: F.group_norm(x, 2, w, b),
            (x.view(3, 4, WIDTH), w[:4].clone(), b[:4].clone()),
        ),
        "swiglu": (ops.LigerSiLUMulFunction.apply, lambda gate, up: F.silu(gate) * up, (x, other)),
        "geglu": (ops.LigerGELUMulFunction.apply, lambda gate, up: F.gelu(gate, approximate="tanh") * up, (x, other)),
        "relu_squared": (ops.LigerReLUSquaredFunction.apply, lambda x: x.relu().square(), (x,)),
        "softmax": (ops.LigerSoftmaxFunction.apply, lambda x: x.softmax(-1), (x,)),
        "rope": (ops.LigerRopeFunction.apply, apply_rotary_pos_emb, (q, k, angles.cos().to(q), angles.sin().to(q))),
        "cross_entropy": (
            lambda x, labels: ops.LigerCrossEntropyFunction.apply(x, labels, None)[0],
            F.cross_entropy,
            (x, labels),
        ),
        "kl_div": (
            lambda x, target: ops.LigerKLDivLossFunction.apply(x, target).to(x),
            lambda x, target: F.kl_div(x, target, reduction="batchmean"),
            (x.log_softmax(-1).requires_grad_(), other.softmax(-1)),
        ),
    }


class Layer(torch.nn.Module):
    def __init__(self, family):
        super().__init__()
        code = importlib.import_module(f"transformers.models.{family.lower()}.modeling_{family.lower()}")
        sizes = {"hidden_size": 64, "intermediate_size": 96, "num_attention_heads": 4, "num_key_value_heads": 2}
        self.config = getattr(transformers, f"{family}Config")(**sizes, head_dim=16, attn_implementation="eager")
        self.layer = getattr(code, f"{family}DecoderLayer")(self.config, 0)
        self.rotary = getattr(code, f"{family}RotaryEmbedding")(self.config)

    def forward(self, x):
        mask = torch.full((ROWS, ROWS), torch.finfo(x.dtype).min, dtype=x.dtype).triu(1)[None, None]
        return self.layer(x, attention_mask=mask, position_embeddings=self.rotary(x, torch.arange(ROWS)[None]))


def layers(dtype):
    found = {}
    for family in ("Llama", "Qwen3", "Gemma"):
        reference = Layer(family)
        reference.layer.to(dtype)
        kernel = copy.deepcopy(reference)
        kernel.config._attn_implementation = "sdpa"
        found[family] = kernel, reference, (torch.randn(2, ROWS, 64).to(dtype),)
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+")
    parser.add_argument("--types", nargs="+", default=["float32", "bfloat16"], choices=["float32", "bfloat16"])
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_default_device("cuda" if torch.cuda.is_available() else "cpu")
    if not torch.cuda.is_available():
        complete_the_interpreter()

    for source in (liger, layers):
        counts = Counter()
        for dtype in (getattr(torch, name) for name in options.types):
            torch.manual_seed(options.seed)
            for name, (kernel, reference, inputs) in source(dtype).items():
                if options.only and name not in options.only:
                    continue
                kernel = on_copies(kernel) if source is liger else kernel
                trials = {"as it is": outcome(kernel, reference, inputs, grad=True)}
                if trials["as it is"][0] == "pass":
                    trials["with a gain"] = outcome(with_gain(kernel, GAINS[dtype]), reference, inputs)
                for trial, (word, message) in trials.items():
                    counts[f"{trial}: {word}"] += 1
                    if word != ("pass" if trial == "as it is" else "fail"):
                        print(f"{name}, {dtype}, {trial}: {word}. {message[:300]}", flush=True)
        print(f"{source.__name__}: {dict(sorted(counts.items()))}")


if __name__ == "__main__":
    main()
