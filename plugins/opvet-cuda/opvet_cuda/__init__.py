"""Tests CUDA C++ kernels with opvet. Every opvet command imports this module, so CuPy loads only when needed."""

import opvet
from opvet_cuda.backend import KernelBackend, launches
from opvet_cuda.buffers import Buffer, scratch
from opvet_cuda.builtin import Cuda
from opvet_cuda.launch import Launch, blocks

__all__ = ["Buffer", "Cuda", "KernelBackend", "Launch", "blocks", "launches", "scratch"]


@opvet.hookimpl
def opvet_backends() -> list[type[opvet.Backend]]:
    return [Cuda]
