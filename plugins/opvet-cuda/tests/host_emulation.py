"""Runs the kernels' own source on the host, through g++ and emulation/shim.h. No result from here is a GPU's."""

import ctypes
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np

import opvet
from opvet_cuda import Cuda
from opvet_cuda.compiler import CompileError

SHIM = Path(__file__).with_name("emulation")
# A misaligned vector access faults on a GPU, so it traps here too.
FLAGS = "-std=c++20 -O1 -fno-strict-aliasing -shared -fPIC -fsanitize=alignment -fsanitize-undefined-trap-on-error"


@cache
def _built(source, folder, name):
    entry = f'extern "C" void launch(Index* d, void** args) {{ emulation::launch(&{name}, d[0], d[1], args); }}'
    with tempfile.TemporaryDirectory() as scratch:
        library = Path(scratch, "kernel.so")
        command = ["g++", *FLAGS.split(), f"-I{SHIM}", f"-I{folder}", "-include", "shim.h", "-xc++", "-", "-o", library]
        done = subprocess.run(command, input=f"{source}\n{entry}", capture_output=True, text=True, check=False)
        if done.returncode:
            raise CompileError(done.stderr)
        return ctypes.CDLL(str(library)).launch


class Host:
    def facts(self):
        return {"device": "host emulation, not a GPU"}

    def allocate(self, size):
        block = np.empty(size + 256, np.uint8)
        return SimpleNamespace(ptr=-(-block.ctypes.data // 256) * 256, block=block)  # aligned as by cudaMalloc

    def write(self, memory, source):
        ctypes.memmove(memory.ptr, source.ctypes.data, source.nbytes)

    def read(self, memory, target):
        ctypes.memmove(target.ctypes.data, memory.ptr, target.nbytes)

    def load(self, source, path, name, options):
        launch = _built(source, path.parent, name)

        def kernel(grid, block, args, shared):
            pointers = (ctypes.c_void_p * len(args))(*(argument.ctypes.data for argument in args))
            launch((ctypes.c_uint * 6)(*grid, *block), pointers)

        return kernel

    def synchronize(self):
        pass


class Emulated:
    """Goes before a KernelBackend among a class's bases."""

    @classmethod
    def unusable(cls):
        return None if shutil.which("g++") else "the host emulation needs g++"

    def open_device(self, index):
        return Host()


class EmulatedCuda(Emulated, Cuda):
    name = "host-emulation"


@opvet.hookimpl
def opvet_backends():
    return [EmulatedCuda]
