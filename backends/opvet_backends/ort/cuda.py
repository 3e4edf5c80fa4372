"""Sets the CUDA provider up, or says why it does not work here."""

import ctypes
import os
import sys
from importlib.metadata import distributions

import opvet

_REINSTALL = 'pip uninstall -y onnxruntime onnxruntime-gpu && pip install "onnxruntime-gpu[cuda,cudnn]"'
GEMM_OPTIONS = "ORT_CUDA_GEMM_OPTIONS"
_NO_PARTIAL_SUMS = 2  # one of its bits
_first_asked: list[bool] = []


def allow_partial_sums(is_allowed: bool) -> None:
    """Left alone, cuBLAS may round the partial sums of a split product to 16 bits."""
    _first_asked[:] = _first_asked or [is_allowed]
    if _first_asked != [is_allowed]:
        raise opvet.Unusable("ONNX Runtime reads partial_sums once in a process, so run this without --in-process")
    given = os.environ.get(GEMM_OPTIONS) or "0"
    if not given.isdecimal():
        raise opvet.Unusable(f"{GEMM_OPTIONS} must be a number, not '{given}'")
    os.environ[GEMM_OPTIONS] = str(int(given) & ~_NO_PARTIAL_SUMS if is_allowed else int(given) | _NO_PARTIAL_SUMS)


def why_not_in_build() -> str:
    installed = {name for name in ("onnxruntime", "onnxruntime-gpu") if any(distributions(name=name))}
    if len(installed) == 2:
        return f"onnxruntime is installed over onnxruntime-gpu and hides its CUDA provider; run `{_REINSTALL}`"
    return f"this build of ONNX Runtime has no CUDA provider; run `{_REINSTALL}`"


def missing_libraries(cuda_version: str) -> str | None:
    """Call it after `preload_dlls`, which loads those that came from pip."""
    major = cuda_version.partition(".")[0]
    if sys.platform != "linux" or not major:
        return None
    needed = [
        *(f"lib{name}.so.{major}" for name in ("cudart", "cublas", "cublasLt")),
        "libcurand.so.10",
        "libcudnn.so.9",
    ]
    missing = [name for name in needed if not _loads(name)]
    if not missing:
        return None
    cure = 'run `pip install "onnxruntime-gpu[cuda,cudnn]"`, or add their folder to LD_LIBRARY_PATH'
    return f"these libraries of CUDA {major} are missing: {', '.join(missing)}; {cure}"


def device_name(index: int) -> str:
    """Raises Unusable if there is no such GPU."""
    library = "nvcuda.dll" if os.name == "nt" else "libcuda.so.1"
    if not _loads(library):
        raise opvet.Unusable("there is no NVIDIA driver on this machine")
    driver, count, device, name = ctypes.CDLL(library), ctypes.c_int(), ctypes.c_int(), ctypes.create_string_buffer(256)
    if status := driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)):
        raise opvet.Unusable(f"the NVIDIA driver finds no usable GPU (its error {status})")
    if not 0 <= index < count.value:
        raise opvet.Unusable(f"device={index} is not among the {count.value} GPU(s), which are numbered from 0")
    driver.cuDeviceGet(ctypes.byref(device), index)
    driver.cuDeviceGetName(name, len(name), device)
    return name.value.decode()


def _loads(library: str) -> bool:
    try:
        ctypes.CDLL(library)
    except OSError:
        return False
    return True
