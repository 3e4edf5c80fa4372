"""Top-k routing of tokens to experts. Among equal logits the kernel takes the last, and PyTorch takes any."""

import torch

import opvet


def reference(logits, k):
    weights, experts = logits.float().softmax(-1).topk(k)
    return weights / weights.sum(-1, keepdim=True), experts.int()


def kernel(logits, k):
    left, best, experts = logits.float().flip(-1), [], []
    for _ in range(k):
        value, place = left.max(-1, keepdim=True)
        left = left.scatter(-1, place, -torch.inf)
        best.append(value)
        experts.append(logits.shape[-1] - 1 - place)
    return torch.cat(best, -1).softmax(-1), torch.cat(experts, -1).int()


def check(dtype):
    logits = (2 * torch.randn(64, 16)).round() / 2  # most rows have ties
    return opvet.check(kernel, reference, (logits.to(dtype),), kwargs={"k": 4})


if __name__ == "__main__":
    torch.set_default_device("cuda" if torch.cuda.is_available() else "cpu")
    for dtype in (torch.float32, torch.float16, torch.bfloat16):
        print(dtype, f"{check(dtype).used:.0%}")
