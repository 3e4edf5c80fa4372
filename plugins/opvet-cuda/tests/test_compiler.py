"""The compilers themselves, on the source and launches that a GPU would get. Nothing runs here."""

import re
import sys
from pathlib import Path

import numpy as np
import pytest
from host_emulation import EmulatedCuda, Host

import opvet
from opvet_cuda.compiler import CompileError, architecture_of, compile_kernel
from opvet_cuda.device import Gpu
from opvet_cuda.launch import KERNELS, checked_source, described, packed

pytestmark = pytest.mark.skipif(sys.platform == "darwin", reason="there is no NVRTC for macOS")
HERE = Path(__file__).parent


def compiled(path, name, args, architecture="sm_90"):
    return compile_kernel(checked_source(path, name, [*map(described, args)]), path, name, architecture)


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
def test_every_file_compiles_as_it_is_launched(tmp_path, architecture):
    class OnlyCompiles(Host):
        def load(self, source, path, name, options):
            cubin, symbol = compile_kernel(source, path, name, architecture, options)
            assert symbol.encode() in cubin
            (tmp_path / path.name).write_bytes(cubin)
            return lambda *launch: None

    class Backend(EmulatedCuda):
        def open_device(self, index):
            return OnlyCompiles()

    results = opvet.run(HERE / "awkward.yaml", [Backend], in_process=True)
    assert [result.message for result in results if result.status not in ("pass", "fail")] == []
    for path, name in (HERE / "planted.cu", "illegal_address<float>"), (HERE.parent / "examples/relu.cu", "relu"):
        (tmp_path / path.name).write_bytes(compiled(path, name, (None, None, 1), architecture)[0])
    assert all((tmp_path / path.name).read_bytes().startswith(b"\x7fELF") for path in HERE.parent.rglob("*.cu"))


def test_an_error_names_the_file_and_line(tmp_path):
    path = tmp_path / "my kernel.cu"
    path.write_bytes(b"\xef\xbb\xbf// caf\xe9\r\n__global__ void k(float* y) {\r\n  y[0] = missing;\r\n}")
    with pytest.raises(CompileError, match=r'my kernel\.cu\(3\): error: identifier "missing" is undefined'):
        compiled(path, "k", [None])


ORDINARY = """
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <vector>

#include <cooperative_groups.h>
#include <cuda/std/limits>
#include <cuda_runtime.h>
#include <mma.h>

#include "beside.h"

namespace mine {
__global__ void other(float* y) {}
template <class T> static __global__ void fill(T* y, int64_t n) {
  nvcuda::wmma::fragment<nvcuda::wmma::accumulator, 16, 16, 16, float> sums;
  nvcuda::wmma::fill_fragment(sums, cuda::std::numeric_limits<float>::max());
  cooperative_groups::this_thread_block().sync();
  if (threadIdx.x < n) y[threadIdx.x] = fmaxf(-INFINITY, sums.x[0]) * SCALE;
}
}

void launch(std::vector<float>& y) { mine::fill<<<1, 32>>>(y.data(), y.size()); printf("done"); }
int main() {}
"""


def test_a_file_that_nvcc_accepts_compiles(tmp_path):
    folder = tmp_path / 'my "kernels", $HOME'
    folder.mkdir()
    (folder / "beside.h").write_text("#define SCALE 2")
    (folder / "fill.cu").write_text(ORDINARY)
    cubin, symbol = compiled(folder / "fill.cu", "mine::fill<double>", [None, 5])
    assert re.fullmatch("_ZN4mine.*fillId.*", symbol)
    assert b".text." + symbol.encode() in cubin
    with pytest.raises(CompileError, match="argument 2 of mine::fill<double> is a float"):
        compiled(folder / "fill.cu", "mine::fill<double>", [None, 5.0])


def test_hoppers_own_instructions_compile_for_a_hopper(tmp_path):
    path = tmp_path / "k.cu"
    path.write_text('__global__ void k(float*) { asm volatile("wgmma.fence.sync.aligned;"); }')
    assert compiled(path, "k", [None], architecture_of("90"))[0].startswith(b"\x7fELF")
    with pytest.raises(CompileError, match="wgmma"):
        compiled(path, "k", [None], architecture_of("89"))


def test_a_c_kernel_keeps_its_name_and_takes_what_fits(tmp_path):
    path = tmp_path / "k.cu"
    path.write_text('struct Pair { int a, b; };\nextern "C" __global__ void k(void*, bool, size_t, double, Pair) {}')
    pair = np.array([(1, 2)], "i4,i4")
    assert compiled(path, "k", [None, True, 2**40, np.float64(1), pair])[1] == "k"


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ((None, None, 8, 1.0), "does not take 4 arguments"),
        ((None, 3, 8, 1.0, 0.0), "argument 2 of affine<float> is an integer"),
        ((None, None, 8, 1, 0.0), "argument 4 of affine<float> is an integer"),
        ((None, None, 8, 1.0, np.float64(0)), "argument 5 of affine<float> is a float64"),
    ],
)
def test_arguments_that_do_not_fit_are_refused(args, message):
    with pytest.raises(CompileError, match=message):
        compiled(KERNELS / "affine.cu", "affine<float>", args)


def test_a_number_too_large_for_its_parameter_is_refused():
    with pytest.raises(CompileError, match="argument 3 of sound<float> is an integer of 8 bytes"):
        compiled(HERE / "planted.cu", "sound<float>", (None, None, 2**31))


def test_numbers_are_packed_as_the_driver_reads_them():
    assert packed(-2).tobytes()[:4] == np.int32(-2).tobytes()
    assert packed(0.1).tobytes() == np.float32(0.1).tobytes()
    assert packed(np.float64(0.1)).tobytes() == np.float64(0.1).tobytes()


def test_cupy_refuses_a_device_that_is_not_there():
    with pytest.raises(opvet.Unusable, match=r"no usable GPU|device=999 is not among"):
        Gpu(999)
