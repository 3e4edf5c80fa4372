"""The backend in the pictures. Three of its kernels have faults that real ones have had."""

import numpy as np

import opvet

TILE = 16


def matmul(case, a, b):
    """The last partial tile of columns misses the last partial tile of the sum."""
    columns, depth = b.shape[1] // TILE * TILE, b.shape[0] // TILE * TILE
    y = a @ b
    y[:, columns:] = a[:, :depth] @ b[:depth, columns:]
    return y


def layer_normalization(case, x, scale):
    """The variance comes from one pass, which cancels when the mean is large."""
    mean = x.mean(-1, keepdims=True)
    variance = np.maximum((x * x).mean(-1, keepdims=True) - mean * mean, 0)
    return (x - mean) / np.sqrt(variance + np.float32(case.attrs["epsilon"])) * scale


def gelu(case, x):
    """Always the tanh approximation."""
    return x / 2 * (1 + np.tanh(np.float32(np.sqrt(2 / np.pi)) * (x + np.float32(0.044715) * x**3)))


def softmax(case, x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


KERNELS = {
    "MatMul": matmul,
    "LayerNormalization": layer_normalization,
    "Gelu": gelu,
    "Softmax": softmax,
    "Add": lambda case, a, b: a + b,
    "Sigmoid": lambda case, x: 1 / (1 + np.exp(-x)),
    "Tanh": lambda case, x: np.tanh(x),
    "ReduceMean": lambda case, x: x.mean(keepdims=True),
}


class Npu(opvet.Backend):
    name = "npu"

    def run(self, case, inputs):
        y = KERNELS[case.op](case, *(x.astype(np.float32) for x in inputs))
        return [y.astype(case.outputs[0].dtype)]


@opvet.hookimpl
def opvet_backends():
    return [Npu]
