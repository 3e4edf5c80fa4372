"""Held-out emulations of sound and faulty ML kernels."""

from . import attention, fused, pointwise, products, quantised, rows
from .base import Kernel

KERNELS: list[Kernel] = [k for m in (products, rows, pointwise, attention, quantised, fused) for k in m.KERNELS]

__all__ = ["KERNELS", "Kernel"]
