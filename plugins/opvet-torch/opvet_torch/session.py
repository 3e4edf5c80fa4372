"""Sets PyTorch up for full precision, and runs cases on one device, eagerly or compiled."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch

import opvet
from opvet_torch.into import Calls
from opvet_torch.operators import KERNELS
from opvet_torch.operators.table import needs, notes
from opvet_torch.tensors import Array, moved, require_unchanged, to_array, to_tensor

_NO_KERNEL = re.compile(
    r"not implemented for|Promotion for .* is not supported|(does not|doesn't) support (bool|integer|dtype)"
    r"|derivative for .* is not implemented"
    r"|not supported (for|on) (bool|integ)|(bool|Boolean) (tensors?|inputs?) (is |are )?not supported",
    re.IGNORECASE,
)
_WITH_PRODUCTS = frozenset({"Attention", "Conv", "ConvTranspose", "Einsum", "Gemm", "MatMul"})


class Session:
    def __init__(self, device: str, compiler: bool | str, tf32: bool, partial_sums: bool) -> None:
        self.device = _usable_device(device)
        self.shares_memory = self.device.type == "cpu"
        if (tf32 or partial_sums) and self.device.type != "cuda":
            raise opvet.Unusable("tf32 and partial_sums are options of device=cuda")
        self._compiler = compiler if isinstance(compiler, str) else "inductor" if compiler else None
        if self._compiler and self._compiler not in (known := torch.compiler.list_backends(exclude_tags=())):
            raise opvet.Unusable(f"torch.compile has no backend '{compiler}'; choose from {', '.join(known)}")
        self._tf32, self._partial_sums = tf32, partial_sums
        matmul = torch.backends.cuda.matmul
        matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = tf32
        matmul.allow_fp16_reduced_precision_reduction = matmul.allow_bf16_reduced_precision_reduction = partial_sums

    def facts(self) -> dict[str, str]:
        device = torch.cuda.get_device_name(self.device) if self.device.type == "cuda" else str(self.device)
        return {"version": torch.__version__, "device": device} | (
            {"compile": self._compiler} if self._compiler else {}
        )

    def precision(self, case: opvet.Case) -> str | None:
        if not any(step.case.op in _WITH_PRODUCTS for step in case.graph):
            return None
        dtype = case.outputs[0].dtype.name
        if self._tf32 and dtype == "float32":
            return "tf32"
        return f"{dtype}-partial-sums" if self._partial_sums and dtype in ("float16", "bfloat16") else None

    def prepare(
        self, case: opvet.Case, inputs: list[Array | None], threads: int, note: Callable[[str], None]
    ) -> Callable[[], Sequence[Array]]:
        arrays, compute = _computation(case, inputs)
        if torch.get_num_threads() != threads:
            torch.set_num_threads(threads)
        with _translated(case, note):
            tensors = self._on_device(arrays)
            function = self._compiled(compute, tensors) if self._compiler else compute
        # opvet sees a write to the host's memory for itself. Copies are compared once, so that timings leave it out.
        copies = [] if self.shares_memory else list(zip(arrays.items(), tensors, strict=True))

        has_layouts = self.shares_memory and not self._compiler and any(y.layout for y in case.outputs)

        def call() -> list[Array]:
            with _translated(case, note):
                if has_layouts:
                    return _in_layouts(case, function, tensors)
                outputs = [to_array(y) for y in function(*tensors)]
                while copies:
                    (name, x), copy = copies.pop()
                    require_unchanged(name, to_tensor(x), copy)
                return outputs

        return call

    def standalone(self, case: opvet.Case, inputs: list[Array | None], threads: int) -> str:
        from opvet_torch.standalone import source

        arrays, compute = _computation(case, inputs)
        settings = [f"torch.set_num_threads({threads})"]
        if self.device.type == "cuda":
            settings += [f"torch.backends.{name}.allow_tf32 = {self._tf32}" for name in ("cuda.matmul", "cudnn")]
            settings += [
                f"torch.backends.cuda.matmul.allow_{name}_reduced_precision_reduction = {self._partial_sums}"
                for name in ("fp16", "bf16")
            ]
        return source(compute, self._on_device(arrays), str(self.device), self._compiler, settings)

    def _on_device(self, arrays: dict[str, Array]) -> list[torch.Tensor]:
        tensors = list(map(to_tensor, arrays.values()))
        return tensors if self.shares_memory else [moved(x, str(self.device)) for x in tensors]

    def _compiled(self, function: Callable[..., Any], tensors: list[torch.Tensor]) -> Callable[..., Any]:
        """One whole graph and an empty cache: a graph break or the recompile limit would run eagerly, in silence."""
        from torch.fx.experimental.proxy_tensor import make_fx

        torch.compiler.reset()
        compiled = torch.compile(make_fx(function)(*tensors), backend=self._compiler, fullgraph=True, dynamic=False)
        compiled(*tensors)
        return compiled


def _in_layouts(case: opvet.Case, function: Callable[..., Any], tensors: list[torch.Tensor]) -> list[Array]:
    with Calls() as calls:
        results = function(*tensors)
    written = (calls.again_into(y, x) if x.layout else None for x, y in zip(case.outputs, results, strict=True))
    return [to_array(y) if room is None else room for y, room in zip(results, written, strict=True)]


def _computation(
    case: opvet.Case, inputs: list[Array | None]
) -> tuple[dict[str, Array], Callable[..., list[torch.Tensor]]]:
    """The inputs by name, and the function that takes them as tensors."""
    steps = case.graph
    for step in steps:
        if step.case.op not in KERNELS:
            raise opvet.Unsupported(f"opvet-torch has no mapping for {step.case.op}")
    arrays = {tensor.name: x for tensor, x in zip(case.inputs, inputs, strict=True) if tensor and x is not None}

    def compute(*tensors: torch.Tensor) -> list[torch.Tensor]:
        known = dict(zip(arrays, tensors, strict=True))
        known |= {name: known[name].detach().requires_grad_() for name in case.gradients}
        leaves = [known[name] for name in case.gradients]
        for step in steps:
            known |= _apply(step, known, arrays)
        outputs = [known[tensor.name] for tensor in case.forward.outputs]
        if not leaves:
            return outputs
        cotangents = zip(case.cotangents, tensors[-len(case.cotangents) :], strict=True)
        pairs = [(known[name], cotangent) for name, cotangent in cotangents if known[name].requires_grad]
        needs(pairs, f"gradient of this {case.op}")
        ends, given = zip(*pairs, strict=True)
        gradients = torch.autograd.grad(ends, leaves, given, materialize_grads=True)
        return [y.detach() for y in (*outputs, *gradients)]

    return arrays, compute


def _apply(step: opvet.Step, known: dict[str, torch.Tensor], arrays: dict[str, Array]) -> dict[str, torch.Tensor]:
    case, kernel = step.case, KERNELS[step.case.op]
    arguments: list[Any] = [name and known[name] for name in step.inputs]
    for position, name in enumerate(step.inputs):
        if name and position in kernel.plain:
            arguments[position] = arrays.get(name, known[name]).tolist()
    results = kernel.function(case, *arguments)
    results = [results] if isinstance(results, torch.Tensor) else results
    if isinstance(results, dict):
        results = [next(iter(results.values())), *(results[tensor.name] for tensor in case.outputs[1:])]
    if len(results) < len(case.outputs):
        raise opvet.Unsupported(f"PyTorch's {case.op} has no output {case.outputs[len(results)].name}")
    return dict(zip(step.outputs, results, strict=False))


@contextmanager
def _translated(case: opvet.Case, note: Callable[[str], None]) -> Iterator[None]:
    """Turns PyTorch's refusals into opvet's, and hands over the mappings' notes."""
    try:
        yield
    except torch.OutOfMemoryError as error:
        torch.cuda.empty_cache()
        raise opvet.OutOfMemory(str(error)) from None
    except RuntimeError as error:
        if not _NO_KERNEL.search(str(error)):
            raise
        raise opvet.Unsupported(f"PyTorch has no kernel for this {case.op}: {str(error).splitlines()[0]}") from None
    finally:
        while notes:
            note(notes.pop(0))


def _usable_device(name: str) -> torch.device:
    try:
        device = torch.device(name)
    except RuntimeError:
        raise opvet.Unusable(f"'{name}' is not a PyTorch device; write cpu, cuda or cuda:1") from None
    if device.type == "cuda":
        if not torch.backends.cuda.is_built():
            raise opvet.Unusable(f"PyTorch {torch.__version__} was built without CUDA")
        if (device.index or 0) >= torch.cuda.device_count():
            raise opvet.Unusable(f"PyTorch sees {torch.cuda.device_count()} GPU(s), so there is no {name}")
    torch.zeros(1, device=device).cpu()
    return device
