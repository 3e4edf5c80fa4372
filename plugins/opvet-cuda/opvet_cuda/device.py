"""The GPU, through CuPy. This is all the code that needs one."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import opvet
from opvet_cuda.compiler import architecture_of, compile_kernel
from opvet_cuda.protocols import Array, DeviceError, Kernel, Memory

_OUT_OF_MEMORY = 2  # in both the runtime's and the driver's numbering
_DEFAULT_SHARED_LIMIT = 48 << 10


class Gpu:
    def __init__(self, index: int) -> None:
        import cupy

        self._cupy, self._runtime = cupy, cupy.cuda.runtime
        self._errors = (cupy.cuda.runtime.CUDARuntimeError, cupy.cuda.driver.CUDADriverError)
        try:
            count = self._runtime.getDeviceCount()
        except self._errors as error:
            raise opvet.Unusable(f"CUDA finds no usable GPU: {error}") from None
        if type(index) is not int or not 0 <= index < count:
            raise opvet.Unusable(f"device={index} is not among the {count} GPU(s), which are numbered from 0")
        self._device = cupy.cuda.Device(index)
        self._device.use()
        self._loaded = 0

    def facts(self) -> dict[str, str]:
        return {
            "version": f"CuPy {self._cupy.__version__}",
            "device": self._runtime.getDeviceProperties(self._device.id)["name"].decode(),
            "architecture": f"sm_{self._device.compute_capability}",
            "driver": str(self._runtime.driverGetVersion()),
        }

    def allocate(self, size: int) -> Memory:
        # Not from CuPy's pool, which would keep from the other workers what this one has finished with.
        with self._translated():
            return self._cupy.cuda.Memory(size)

    def write(self, memory: Memory, source: Array) -> None:
        with self._translated():
            self._runtime.memcpy(memory.ptr, source.ctypes.data, source.nbytes, self._runtime.memcpyHostToDevice)

    def read(self, memory: Memory, target: Array) -> None:
        with self._translated():
            self._runtime.memcpy(target.ctypes.data, memory.ptr, target.nbytes, self._runtime.memcpyDeviceToHost)

    def load(self, source: str, path: Path, name: str, options: Sequence[str]) -> Kernel:
        cubin, symbol = compile_kernel(source, path, name, architecture_of(self._device.compute_capability), options)
        self._loaded += 1
        with tempfile.TemporaryDirectory() as folder, self._translated():
            file = Path(folder, f"{self._loaded}.cubin")  # CuPy remembers modules by their path
            file.write_bytes(cubin)
            function = self._cupy.RawModule(path=str(file)).get_function(symbol)

        def kernel(grid: tuple[int, ...], block: tuple[int, ...], args: tuple[Array, ...], shared: int) -> None:
            with self._translated():
                if shared and shared + function.shared_size_bytes > _DEFAULT_SHARED_LIMIT:
                    function.max_dynamic_shared_size_bytes = shared
                function(grid, block, args, shared_mem=shared)

        return kernel

    def synchronize(self) -> None:
        with self._translated():
            self._runtime.deviceSynchronize()

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except self._errors as error:
            raise (opvet.OutOfMemory if error.status == _OUT_OF_MEMORY else DeviceError)(str(error)) from None
