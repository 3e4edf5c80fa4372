"""Fills the memory that a kernel is given with NaN, or it might find the reference's answer there."""

import ctypes
import platform
from functools import cache

import torch

_M_PERTURB = -6  # from glibc's malloc.h
_ALL_ONES = 0x100  # glibc fills new blocks with the complement of the low byte, unless the whole is 0


@cache
def _glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def poison_new_memory(is_on: bool) -> None:
    # In this mode `empty` fills what it allocates, on any device and from C++ too.
    # The public switch would import and reconfigure Inductor.
    torch._C._set_deterministic_algorithms(is_on, warn_only=True)
    if (libc := _glibc()) is not None:
        libc.mallopt(_M_PERTURB, _ALL_ONES * is_on)
