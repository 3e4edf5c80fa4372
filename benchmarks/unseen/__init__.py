"""Emulated kernels, sound and faulty, written without sight of the judge."""

from . import activations, attention, chains, convolutions, norms, products, quantised, reductions, resampling, softmax
from .family import Kernel

MODULES = (products, convolutions, resampling, reductions, softmax, norms, activations, attention, quantised, chains)
KERNELS: list[Kernel] = [kernel for module in MODULES for family in module.FAMILIES for kernel in family.kernels]

__all__ = ["KERNELS", "Kernel"]
