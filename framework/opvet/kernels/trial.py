"""One case of a kernel, in the worker: its tensors, its verdict and its timing."""

import contextlib
import sys
from collections.abc import Callable
from copy import deepcopy
from functools import partial
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map

from opvet.cases.inputs import make_inputs
from opvet.core.case import Tensor
from opvet.core.declarations import parse_precision, with_permitted
from opvet.core.errors import Unsupported, UsageError
from opvet.core.job import Job
from opvet.core.layouts import placement
from opvet.core.result import BEYOND_OPVET
from opvet.core.timing import Timing
from opvet.judge.verdict import Verdict
from opvet.kernels.calling import Side
from opvet.kernels.declaration import Kernel
from opvet.kernels.device import Watch
from opvet.kernels.poison import poison_new_memory
from opvet.numerics.formats import NAMES
from opvet.tracing.checking import MISSING_GRADIENT, verdict_on
from opvet.tracing.device_array import numpy_type
from opvet.tracing.tensors import has_tensors, to_tensor
from opvet.tracing.triton_bfloat16 import faithful_bfloat16
from opvet.workers.examiner import Run
from opvet.workers.outcome import Outcome
from opvet.workers.timing import measure

_MARGIN = 1024  # elements past the end of an input, where a kernel that lacks a mask reads and writes
_IN_A_SUITE = "If that is meant, list just the inputs whose gradients it computes, as in `grad: [x]`."


def laid_out(x: torch.Tensor, layout: str | None) -> torch.Tensor:
    """A copy whose gaps and margin hold all ones, which as a float is NaN."""
    strides, start, size = placement(Tensor("", numpy_type(x.dtype), tuple(x.shape), layout=layout))
    filling = 1 if x.dtype == torch.bool else 0xFF
    room = torch.full([(size + _MARGIN) * x.itemsize], filling, dtype=torch.uint8, device=x.device).view(x.dtype)
    view = room.as_strided(x.shape, strides, start)
    once = tuple(slice(None if stride else 1) for stride in strides)
    view[once].copy_(x[once])
    return view


def _python_value(value: Any) -> Any:
    named = getattr(torch, value[6:], None) if isinstance(value, str) and value.startswith("torch.") else None
    return named if isinstance(named, torch.dtype) else value


class Trial:
    def __init__(self, kernel: Kernel, job: Job, run: Run, device: torch.device) -> None:
        self._kernel, self._job, self._options, self._device = kernel, job, run.options, device
        self._stopwatch, self._watch = run.stopwatch, Watch(run.stopwatch, device)
        self._attrs = tree_map(_python_value, dict(job.case.attrs))
        self._rule = job.rule_for(run.label, "")
        self._precision = with_permitted(job.case, kernel.precision)

    def outcome(self, use: str, threads: int) -> Outcome:
        for x in self._job.case.inputs:
            if x and not has_tensors(x.dtype):
                return Outcome("unsupported", f"PyTorch has no {NAMES[x.dtype]} tensors", tags=(BEYOND_OPVET,))
        if self._options.reference is not None or self._options.is_reference:
            message = f"{self._job.case.op} has its own reference, so it does not go with --reference"
            return Outcome("unsupported", message, tags=(BEYOND_OPVET,))
        if torch.get_num_threads() != threads:
            torch.set_num_threads(threads)
        try:
            return self._checked(self._side(use))
        except Unsupported as error:
            return Outcome("unsupported", str(error) or "the kernel does not take this case")
        except UsageError as error:
            if self._stopwatch.is_running:
                raise
            return Outcome("unsupported", str(error), tags=(BEYOND_OPVET,))
        except RuntimeError as error:
            if "0 active drivers" in str(error):
                raise RuntimeError("Triton finds no GPU; set TRITON_INTERPRET=1 to use its interpreter") from error
            raise
        finally:
            poison_new_memory(False)

    def _side(self, use: str) -> Side:
        reference = self._kernel.reference
        if use == "compiled":
            # Past the limit of recompilations it would run eagerly, in silence.
            torch.compiler.reset()
            return reference._replace(function=torch.compile(reference.function, dynamic=False))
        return reference if use == "eager" else self._kernel.own

    def _checked(self, side: Side) -> Outcome:
        case, repeat = self._job.case, self._options.repeat
        arrays = make_inputs(self._kernel.operator, case, self._job.sources, self._options.seed)
        values = {x.name: to_tensor(y) for x, y in zip(case.inputs, arrays, strict=True) if x and y is not None}
        tensors = self._placed(values)
        self._try_reference(tensors)
        worst = Verdict(True, 0.0)
        for turn in range(repeat):
            verdict = self._verdict(side, tensors)
            if not verdict.passed:
                worst = verdict._replace(message=f"Run {turn + 1} of {repeat}: {verdict.message}") if turn else verdict
                break
            worst = max(verdict, worst, key=lambda each: (each.inconclusive, each.used or 0))
        notes = [f"tolerance {self._rule.tolerance}: {self._rule.reason}"] * bool(self._rule.reason)
        notes += [f"judged at the declared precision {self._precision}"] * bool(self._precision)
        is_timed = worst.passed and self._options.timing
        if is_timed and "triton.runtime.interpreter" in sys.modules and side is self._kernel.own:
            notes.append("Triton's interpreter is on, so the time says nothing of a GPU")
        outcome = Outcome.of(worst._replace(message=worst.message.replace(MISSING_GRADIENT, _IN_A_SUITE)), notes)
        return outcome._replace(timing=self._timing(side, tensors) if is_timed else None)

    def _placed(self, values: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        case = self._job.case
        return {
            x.name: laid_out(values[x.name].to(self._device), x.layout).requires_grad_(x.name in case.gradients)
            for x in filter(None, case.inputs)
        }

    def _try_reference(self, tensors: dict[str, torch.Tensor]) -> None:
        """First, so that the kernel is neither given a case that makes no sense nor blamed for it."""
        with contextlib.suppress(NotImplementedError):  # tracing makes up for what 16 bits lack
            outputs = self._reference(**{name: x.clone() for name, x in tensors.items()})
            if self._job.case.gradients and not _differentiable(outputs):
                raise UsageError(f"no output of {self._job.case.op}'s reference has a gradient")

    def _reference(self, /, **tensors: torch.Tensor) -> Any:
        return self._kernel.reference(tensors, deepcopy(self._attrs))

    def _verdict(self, side: Side, tensors: dict[str, torch.Tensor]) -> Verdict:
        case = self._job.case
        # A cotangent cannot be broadcast, as its values are drawn elsewhere.
        layouts = (x.layout for x in case.inputs if x and x.name in case.gradients and x.layout)
        layout = next(("strided" if each == "broadcast" else each for each in layouts), None)

        def under_test(**tensors: torch.Tensor) -> Any:
            outputs = self._watch.run(lambda: side(tensors, deepcopy(self._attrs)))
            for y in _differentiable(outputs) if layout else ():
                y.register_hook(lambda cotangent: None if cotangent is None else laid_out(cotangent, layout))
            return outputs

        return verdict_on(
            under_test,
            self._reference,
            (),
            kwargs=tensors,
            grad=bool(case.gradients),
            precision=parse_precision(self._precision),
            tolerance=self._rule.tolerance,
            seed=self._options.seed % 2**63,
        )

    def _timing(self, side: Side, tensors: dict[str, torch.Tensor]) -> Timing:
        def still_running() -> None:
            self._stopwatch.stop()
            self._stopwatch.start()

        self._stopwatch.start()
        with faithful_bfloat16():
            call, written = self._timed_call(side, tensors)
            case = self._job.case
            timing = measure(
                call, self._watch.synchronize, self._options.timing, still_running, self._kernel.operator, case
            )
        self._stopwatch.stop()
        return timing._replace(bytes=case.nbytes + written)

    def _timed_call(self, side: Side, tensors: dict[str, torch.Tensor]) -> tuple[Callable[[], Any], int]:
        """The forward pass and any backward one, and how many bytes the outputs take."""
        copies = {name: x.clone() for name, x in tensors.items()}
        versions = {name: x._version for name, x in copies.items()}
        outputs = side(copies, self._attrs)
        written = sum(y.nbytes for y in tree_leaves(outputs) if torch.is_tensor(y))
        leaves = [tensors[name] for name in self._job.case.gradients]
        if not leaves:
            arguments, options = side.bound(tensors, self._attrs)
            return partial(side.function, *arguments, **options), written
        cotangents = [torch.randn_like(y) for y in _differentiable(outputs)]
        # Autograd lets nothing write to a leaf.
        in_place = [name for name, x in copies.items() if x.requires_grad and x._version != versions[name]]

        def call() -> Any:
            results = side(tensors | {name: tensors[name].clone() for name in in_place}, self._attrs)
            return torch.autograd.grad(_differentiable(results), leaves, cotangents, allow_unused=True)

        return call, written


def _differentiable(outputs: Any) -> list[torch.Tensor]:
    return [y for y in tree_leaves(outputs) if torch.is_tensor(y) and y.requires_grad]
