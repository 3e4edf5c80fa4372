"""The `cuda` backend: opvet's own kernels, launched as a user's would be."""

import math
from collections.abc import Sequence

import numpy as np

import opvet
from opvet import Case
from opvet_cuda.backend import KernelBackend, launches
from opvet_cuda.buffers import Buffer
from opvet_cuda.launch import Launch, blocks
from opvet_cuda.protocols import Array

FLOATS = ("float32", "float16", "bfloat16")
THREADS, TILE = 256, 128  # as in kernels/tiles.cuh

_WINDOW = np.dtype([(name, np.int32, 3) for name in ("size", "kernel", "stride", "dilation", "before", "output")])


class Cuda(KernelBackend):
    name = "cuda"

    @launches("Affine", "kernels/affine.cu", FLOATS)
    def affine(self, case: Case, inputs: list[Buffer], outputs: list[Buffer]) -> Launch:
        (x,), (y,) = inputs, outputs
        args = x, y, x.size, case.attrs["alpha"], case.attrs["beta"]
        return Launch(f"affine<{x.ctype}>", blocks(x.size, 4 * THREADS), THREADS, args)

    @launches("Gemm", "kernels/gemm.cu", FLOATS)
    def gemm(self, case: Case, inputs: list[Buffer], outputs: list[Buffer]) -> Launch:
        (a, b, c, *_), (y,) = [*inputs, None], outputs
        assert a and b  # noqa: PT018
        attrs, (m, n) = case.attrs, y.shape
        flips = bool(attrs["transA"]), bool(attrs["transB"])
        rows, columns = (1, 1, *(c.shape if c else ()))[-2:]
        addend = c, columns * (rows > 1), int(columns > 1), attrs["alpha"], attrs["beta"]
        return _product(a, b, y, 1, (m, n, a.shape[0 if flips[0] else 1]), flips, (0, 0), addend)

    @launches("MatMul", "kernels/gemm.cu", FLOATS)
    def matmul(self, case: Case, inputs: list[Buffer], outputs: list[Buffer]) -> Launch:
        (a, b), (y,) = inputs, outputs
        m, k, n = (1, *a.shape)[-2], a.shape[-1], b.shape[-1] if len(b.shape) > 1 else 1
        counts = [math.prod(x.shape[:-2]) for x in (a, b)]
        batch = math.prod(np.broadcast_shapes(a.shape[:-2], b.shape[:-2]))
        if not set(counts) <= {1, batch}:
            raise opvet.Unsupported("the MatMul kernel broadcasts a whole batch or none of it")
        steps = m * k * (counts[0] > 1), k * n * (counts[1] > 1)
        return _product(a, b, y, batch, (m, n, k), (False, False), steps, (None, 0, 0, 1.0, 0.0))

    @launches("Conv", "kernels/conv.cu", FLOATS)
    @launches("ConvIntegerBias", "kernels/conv.cu", [("int16", "int8", "int64", "int64")])
    def conv(self, case: Case, inputs: list[Buffer], outputs: list[Buffer]) -> Launch:
        (x, w, bias, *_), (y,) = [*inputs, None], outputs
        assert x and w  # noqa: PT018
        groups, filters = case.attrs["group"], w.shape[0] // case.attrs["group"]
        window = _window(case, x, w.shape[2:], y)
        grid = groups * blocks(filters, TILE) * blocks(y.shape[0] * math.prod(y.shape[2:]), TILE)
        bias_step = int(bias is not None and bias.size > 1)
        args = x, w, bias, y, window, x.shape[0], groups, w.shape[1], filters, bias_step
        return Launch(f"conv<{x.ctype}, {w.ctype}, {y.ctype}>", grid, THREADS, args)

    @launches("MaxPool", "kernels/max_pool.cu", (*FLOATS, "int16", "int8", "uint8"))
    def max_pool(self, case: Case, inputs: list[Buffer], outputs: list[Buffer]) -> Launch:
        (x,), (y,) = inputs, outputs
        lowest = -math.inf if x.dtype.name in FLOATS else float(np.iinfo(x.dtype).min)
        args = x, y, _window(case, x, case.attrs["kernel_shape"], y), y.size, lowest
        return Launch(f"max_pool<{x.ctype}>", blocks(y.size, THREADS), THREADS, args)


def _product(
    a: Buffer,
    b: Buffer,
    y: Buffer,
    batch: int,
    sizes: tuple[int, int, int],
    flips: tuple[bool, bool],
    steps: tuple[int, int],
    addend: Sequence[object],
) -> Launch:
    _require_small(*sizes)
    name = f"gemm<{a.ctype}, {str(flips[0]).lower()}, {str(flips[1]).lower()}>"
    grid = batch * blocks(sizes[0], TILE) * blocks(sizes[1], TILE)
    return Launch(name, grid, THREADS, (a, b, y, *sizes, *steps, *addend))


def _window(case: Case, x: Buffer, kernel: Sequence[int], y: Buffer) -> Array:
    """The `Window` of kernels/window.cuh. An input with fewer than three spatial axes gains leading ones."""
    if len(kernel) > 3:
        raise opvet.Unsupported(f"the {case.op} kernel takes at most three spatial axes")
    axes = opvet.window_axes(case, x.shape[2:], kernel)
    _require_small(x.size, y.size, x.shape[1] * math.prod(kernel), *(axis.span for axis in axes))
    axes = [opvet.Axis(1, 1, 1, 1, 0, 0, 1)] * (3 - len(axes)) + axes
    return np.array([tuple([getattr(axis, field) for axis in axes] for field in _WINDOW.names or ())], _WINDOW)


def _require_small(*sizes: int) -> None:
    if max(sizes) >= 2**31 - 2 * THREADS:
        raise opvet.Unsupported("the kernel counts in 32 bits, which this case exceeds")
