"""The class that turns CUDA kernels into a backend."""

import ctypes
import importlib.util
import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, TypeVar

import opvet
from opvet_cuda.buffers import Buffer
from opvet_cuda.compiler import CompileError
from opvet_cuda.device import Gpu
from opvet_cuda.launch import Launch, checked_source, described, dimensions, packed
from opvet_cuda.protocols import Array, Device, DeviceError, Kernel

Method = TypeVar("Method", bound=Callable[..., Launch | Sequence[Launch]])


class _Offer(NamedTuple):
    op: str
    source: Path
    dtypes: Sequence[str | Sequence[str]]
    strided: bool
    strided_outputs: bool

    def takes(self, case: opvet.Case) -> bool:
        types = _types(case)
        return any(set(types) == {each} if isinstance(each, str) else types == list(each) for each in self.dtypes)


def launches(
    op: str,
    source: str | os.PathLike[str],
    dtypes: str | Sequence[str | Sequence[str]] = "float32",
    strided: bool = False,
    strided_outputs: bool = False,
) -> Callable[[Method], Method]:
    """Marks a method `(self, case, inputs, outputs)` that returns the launch, or launches, that compute `op`.

    `source` is relative to the method's file. Each of `dtypes` is the type of every tensor, or a tuple with the type
    of each input and output. `strided` says that the kernel takes inputs that are not row-major, and
    `strided_outputs` that it writes such outputs.
    """

    def mark(method: Method) -> Method:
        path = Path(inspect.getfile(method)).absolute().parent / source
        offer = _Offer(op, path, [dtypes] if isinstance(dtypes, str) else dtypes, strided, strided_outputs)
        method.__dict__.setdefault("offers", []).append(offer)
        return method

    return mark


class KernelBackend(opvet.Backend):
    """Set `name`, and mark a method with `launches` for each operator."""

    max_workers = 4  # each holds a CUDA context
    compiler_options: ClassVar[Sequence[str]] = ()  # for the compiler, such as --use_fast_math

    def __init__(self, device: int = 0) -> None:
        self._offers = [
            (offer, name)
            for name, method in inspect.getmembers(type(self), inspect.isfunction)
            for offer in getattr(method, "offers", ())
        ]
        for offer, _ in self._offers:
            if not offer.source.is_file():
                raise opvet.Unusable(f"the source of its {offer.op} kernel, {offer.source}, does not exist")
        self.device, self.reference_device = self.open_device(device), f"cuda:{device}"
        self._kernels: dict[Any, Kernel | str] = {}

    @classmethod
    def unusable(cls) -> str | None:
        try:
            ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
        except OSError:
            return "there is no NVIDIA driver on this machine"
        if not all(importlib.util.find_spec(name) for name in ("cupy", "cuda", "cuda.bindings")):
            return "CuPy or cuda-bindings is not installed; install opvet-cuda with its extra, [cuda13]"
        return None

    def open_device(self, index: int) -> Device:
        return Gpu(index)

    def describe(self) -> Mapping[str, str]:
        return self.device.facts()

    def survives(self, error: BaseException) -> bool:
        return not isinstance(error, DeviceError)

    def synchronize(self) -> None:
        self.device.synchronize()

    def prepare(self, case: opvet.Case, inputs: list[Array | None]) -> Callable[[], Sequence[Array]]:
        """The run that is checked happens here. The timed call launches the same kernels and copies nothing."""
        offer, method = self._offer_for(case)
        given = [tensor and Buffer(tensor, x) for tensor, x in zip(case.inputs, inputs, strict=True)]
        outputs = [Buffer(tensor, keeps_layout=offer.strided_outputs) for tensor in case.outputs]
        if not offer.strided and not all(x.is_row_major for x in given if x):
            raise opvet.Unsupported(f"the {case.op} kernel takes only row-major inputs")
        planned = getattr(self, method)(case, given, outputs)
        plan: Sequence[Launch] = [planned] if isinstance(planned, Launch) else list(planned)
        candidates = (*outputs, *given, *(argument for launch in plan for argument in launch.args))
        buffers = list(dict.fromkeys(each for each in candidates if isinstance(each, Buffer)))
        for buffer in buffers:
            buffer.place(self.device)
        # CUDA refuses an empty grid, and CuPy would run one block of it.
        steps = [(each.kernel, self._bound(offer.source, each)) for each in plan if all(dimensions(each.grid))]
        results = self._checked_run(steps, buffers, outputs)

        def again() -> list[Array]:
            for _, step in steps:
                step()
            return results

        again.__dict__["buffers"] = buffers  # their memory must outlive the launches
        return again

    def _offer_for(self, case: opvet.Case) -> tuple[_Offer, str]:
        for offer, method in self._offers:
            if offer.op == case.op and offer.takes(case):
                return offer, method
        has_others = any(offer.op == case.op for offer, _ in self._offers)
        types = f" for {', '.join(_types(case))}" if has_others else ""
        raise opvet.Unsupported(f"{self.name} has no {case.op} kernel{types}")

    def _bound(self, source: Path, launch: Launch) -> Callable[[], None]:
        arguments = tuple(map(described, launch.args))
        key = (source, launch.kernel, arguments)
        if key not in self._kernels:
            text = checked_source(source, launch.kernel, arguments)
            try:
                self._kernels[key] = self.device.load(text, source, launch.kernel, self.compiler_options)
            except CompileError as error:
                self._kernels[key] = str(error)  # so that it is not compiled again for every case
        kernel, values = self._kernels[key], tuple(map(packed, launch.args))
        if isinstance(kernel, str):
            raise CompileError(kernel)
        grid, block = dimensions(launch.grid), dimensions(launch.block)
        if not all(block):
            raise ValueError(f"{launch.kernel} is launched with a block of no threads, {launch.block}")
        return lambda: kernel(grid, block, values, launch.shared)

    def _checked_run(
        self, steps: Sequence[tuple[str, Callable[[], None]]], buffers: list[Buffer], outputs: list[Buffer]
    ) -> list[Array]:
        def run(turn: int) -> None:
            for number, buffer in enumerate(buffers):
                buffer.send(number, turn)
            for name, step in steps:
                try:
                    step()
                    self.device.synchronize()
                except DeviceError as error:
                    raise DeviceError(f"in {name}: {error}") from None
            for buffer in buffers:
                buffer.fetch()

        return opvet.run_poisoned(run, outputs)


def _types(case: opvet.Case) -> list[str]:
    return [tensor.dtype.name for tensor in (*case.inputs, *case.outputs) if tensor]
