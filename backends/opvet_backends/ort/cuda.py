"""Why the CUDA provider does not work here, and the cure."""

import ctypes
import os
import sys
from importlib.metadata import distributions

import opvet

_REINSTALL = 'pip uninstall -y onnxruntime onnxruntime-gpu && pip install "onnxruntime-gpu[cuda,cudnn]"'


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
