"""One step of AdamW, which updates the weights and both moments in place. The moments are float32."""

import torch

import opvet


def reference(weights, gradient, mean, square, step, lr, betas=(0.9, 0.999), eps=1e-8, decay=0.1):
    gradient = gradient.float()
    mean.mul_(betas[0]).add_(gradient, alpha=1 - betas[0])
    square.mul_(betas[1]).addcmul_(gradient, gradient, value=1 - betas[1])
    update = mean / (1 - betas[0] ** step) / ((square / (1 - betas[1] ** step)).sqrt() + eps)
    weights.copy_(weights.float() * (1 - lr * decay) - lr * update)


def kernel(weights, gradient, mean, square, step, lr, betas=(0.9, 0.999), eps=1e-8, decay=0.1):
    w, g = weights.float(), gradient.float()
    mean += (1 - betas[0]) * (g - mean)
    square += (1 - betas[1]) * (g * g - square)
    step_size, correction = lr / (1 - betas[0] ** step), (1 - betas[1] ** step) ** -0.5
    weights.copy_(w - lr * decay * w - step_size * mean / (square.sqrt() * correction + eps))


def check(dtype):
    # With a smaller rate or larger weights, a 16-bit weight would not move, and nothing could be seen.
    weights, gradient = (0.02 * torch.randn(4000)).to(dtype), (1e-3 * torch.randn(4000)).to(dtype)
    mean, square = 3e-4 * torch.randn(4000), 3e-9 * torch.rand(4000)
    return opvet.check(kernel, reference, (weights, gradient, mean, square), kwargs={"step": 3, "lr": 0.01})


if __name__ == "__main__":
    torch.set_default_device("cuda" if torch.cuda.is_available() else "cpu")
    for dtype in (torch.float32, torch.float16, torch.bfloat16):
        print(dtype, f"{check(dtype).used:.0%}")
