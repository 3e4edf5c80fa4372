"""One step of decoding over a paged cache, with grouped heads. The kernel merges its pages' partial results."""

import torch

import opvet


def reference(q, keys, values, table, lengths):
    """`q` is [sequence, head, size], and the caches are [page, slot, shared head, size]."""
    outputs = []
    for query, pages, length in zip(q, table, lengths.tolist(), strict=True):
        k, v = (cache[pages].flatten(0, 1)[:length].transpose(0, 1) for cache in (keys, values))
        outputs.append(torch.nn.functional.scaled_dot_product_attention(query[:, None], k, v, enable_gqa=True)[:, 0])
    return torch.stack(outputs)


def kernel(q, keys, values, table, lengths):
    _, slots, shared_heads, size = keys.shape
    grouped = q.unflatten(1, (shared_heads, -1)).float()
    scores = torch.einsum("bhgd,bpshd->bhgps", grouped, keys[table].float()) * size**-0.5
    is_used = torch.arange(table.shape[1] * slots).view(-1, slots) < lengths[:, None, None]
    scores = scores.masked_fill(~is_used[:, None, None], -1e30)
    peaks = scores.amax(-1, keepdim=True)
    p = (scores - peaks).exp()
    parts = torch.einsum("bhgps,bpshd->bhgpd", p.to(q.dtype).float(), values[table].float())
    shares = (peaks - peaks.amax(-2, keepdim=True)).exp()
    return ((parts * shares).sum(-2) / (p * shares).sum((-2, -1))[..., None]).flatten(1, 2).to(q.dtype)


def check(dtype):
    q, (keys, values) = torch.randn(4, 8, 64, dtype=dtype), torch.randn(2, 24, 16, 2, 64, dtype=dtype)
    table, lengths = torch.randperm(24).view(4, 6), torch.tensor([1, 16, 41, 95])
    return opvet.check(kernel, reference, (q, keys, values, table, lengths))


if __name__ == "__main__":
    torch.set_default_device("cuda" if torch.cuda.is_available() else "cpu")
    for dtype in (torch.float32, torch.float16, torch.bfloat16):
        print(dtype, f"{check(dtype).used:.0%}")
