"""Emulated kernels, sound and faulty, for auditing suites and for testing the judge."""

from opvet.tools.catalogue import pools, products, quantization, rows, transforms
from opvet.tools.catalogue.kernel import Kernel

_ALL = [kernel for family in (products, transforms, pools, rows, quantization) for kernel in family.KERNELS]
SOUND: list[Kernel] = [kernel for kernel in _ALL if kernel.is_sound]
FAULTS: list[Kernel] = [kernel for kernel in _ALL if not kernel.is_sound]
