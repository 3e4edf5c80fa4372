"""An opvet backend with two kernels: a matrix product in tiles, and a·X + b."""

from typing import Any

import numpy as np
import numpy.typing as npt

import opvet

Array = npt.NDArray[Any]


def tiled_product(a: Array, b: Array, tile: int) -> Array:
    total = np.zeros((a.shape[0], b.shape[1]), np.float32)
    for k in range(0, a.shape[1], tile):
        total += a[:, k : k + tile] @ b[k : k + tile]
    return total


class Example(opvet.Backend):
    name = "example"

    def __init__(self, tile: int = 64) -> None:  # -b example:tile=16
        self.tile = tile

    def run(self, case: opvet.Case, inputs: list[Array | None]) -> list[Array]:
        dtype = case.outputs[0].dtype
        if case.op not in ("MatMul", "Gemm", "Affine") or dtype.name not in ("float32", "float16", "bfloat16"):
            raise opvet.Unsupported(f"no {case.op} kernel for {dtype}")
        a, *others = (x.astype(np.float32) for x in inputs if x is not None)
        attrs = case.attrs
        if case.op == "Affine":
            return [(attrs["alpha"] * a + attrs["beta"]).astype(dtype)]

        b, *bias = others
        if a.ndim != 2 or b.ndim != 2:
            raise opvet.Unsupported("only products of two matrices")
        y = tiled_product(a.T if attrs.get("transA") else a, b.T if attrs.get("transB") else b, self.tile)
        y *= attrs.get("alpha", 1)
        if bias:
            y += attrs["beta"] * bias[0]
        return [y.astype(dtype)]


@opvet.hookimpl
def opvet_backends() -> list[type[opvet.Backend]]:
    return [Example]
