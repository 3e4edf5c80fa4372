"""Causal attention over sequences that are packed end to end. The kernel walks the keys in blocks."""

import itertools

import torch

import opvet

BLOCK = 32


def reference(q, k, v, cu_seqlens):
    """The tensors are [head, token, size]."""
    attention, outputs = torch.nn.functional.scaled_dot_product_attention, []
    for start, end in itertools.pairwise(cu_seqlens.tolist()):
        outputs.append(attention(q[:, start:end], k[:, start:end], v[:, start:end], is_causal=True))
    return torch.cat(outputs, 1)


def kernel(q, k, v, cu_seqlens):
    tokens = torch.arange(q.shape[1])
    first = cu_seqlens[torch.bucketize(tokens, cu_seqlens, right=True) - 1]
    peak, total, out = torch.tensor(-1e30), 0, 0
    for block in tokens.split(BLOCK):
        is_seen = (first[:, None] <= block) & (block <= tokens[:, None])
        scores = (q.float() @ k[:, block].float().mT * q.shape[-1] ** -0.5).masked_fill(~is_seen, -torch.inf)
        new_peak = torch.maximum(peak, scores.amax(-1, keepdim=True))
        p, shrink = (scores - new_peak).exp(), (peak - new_peak).exp()
        total = total * shrink + p.sum(-1, keepdim=True)
        out, peak = out * shrink + p.to(v.dtype).float() @ v[:, block].float(), new_peak
    return (out / total).to(q.dtype)


def check(dtype):
    q, k, v = torch.randn(3, 2, 120, 32, dtype=dtype)
    return opvet.check(kernel, reference, (q, k, v, torch.tensor([0, 1, 34, 34, 120], dtype=torch.int32)))


if __name__ == "__main__":
    torch.set_default_device("cuda" if torch.cuda.is_available() else "cpu")
    for dtype in (torch.float32, torch.float16, torch.bfloat16):
        print(dtype, f"{check(dtype).used:.0%}")
