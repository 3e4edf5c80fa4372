"""One case of `opvet check`, in the worker."""

import inspect
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
import xxhash
from torch.utils._pytree import tree_map

from opvet.core.declarations import parse_precision
from opvet.core.errors import UsageError
from opvet.core.job import Job
from opvet.core.result import BEYOND_OPVET, Input
from opvet.judge.verdict import Verdict
from opvet.kernels.device import Watch
from opvet.kernels.poison import poison_new_memory
from opvet.tools.kernelbench import data
from opvet.tools.kernelbench.backend import BAD_REFERENCE, LEFT_OUT
from opvet.tools.kernelbench.files import Pair, defined, load
from opvet.tools.kernelbench.models import (
    Placement,
    Side,
    Weights,
    has_batch_statistics,
    paired,
    seed_everything,
    varied,
)
from opvet.tracing.checking import verdict_on
from opvet.tracing.invocation import Arguments
from opvet.workers.examiner import Stopwatch
from opvet.workers.outcome import Outcome

_SELF = "self."
_INDEPENDENT = "the output hardly depends on the input: the right answer for other inputs would pass too"


class _NoResult(Exception):
    def __init__(self, tag: str, message: str = "") -> None:
        self.outcome = Outcome("unsupported", message, tags=(tag,))


class Trials:
    """Keeps the files loaded from case to case."""

    def __init__(self, pair: Pair, device: torch.device) -> None:
        self.pair, self.device = pair, device
        self._loaded: dict[str, ModuleType | Exception] = {}

    def module(self, side: str) -> ModuleType:
        """A file that failed to compile is not compiled again."""
        if side not in self._loaded:
            try:
                self._loaded[side] = load(getattr(self.pair, side), f"opvet_check_{side}", self.pair.constants)
            except Exception as error:
                self._loaded[side] = error
        if isinstance(found := self._loaded[side], Exception):
            raise found
        return found

    def run(self, job: Job, seed: int, stopwatch: Stopwatch) -> Outcome:
        try:
            return _Trial(self, job, seed, stopwatch).outcome()
        except _NoResult as error:
            return error.outcome
        finally:
            poison_new_memory(False)


class _Trial:
    def __init__(self, trials: Trials, job: Job, seed: int, stopwatch: Stopwatch) -> None:
        self._trials, self._pair, self._job, self._stopwatch = trials, trials.pair, job, stopwatch
        self._watch = Watch(stopwatch, trials.device)
        self._seed = xxhash.xxh32_intdigest(f"{seed} {job.case.id}".encode(errors="surrogatepass")) >> 1
        self._placement = Placement(trials.device, getattr(torch, job.dtype) if job.dtype else None)
        with self._in_reference():
            model = self._built("reference", "Model")
            # KernelBench leaves models in training mode, where a batch norm takes the batch's own statistics.
            self._is_training = has_batch_statistics(model)
            self._reference = Side(model, self._placement, is_training=self._is_training)
        self._weights: Weights = {}  # the reference's, where they are not as built
        self._others = self._drawn(self._seed + 2)

    def outcome(self) -> Outcome:
        kind = self._job.origin.test
        given = self._drawn(self._seed + 1)
        inputs = given if kind in ("given", "weights") else self._variant(kind, given)
        if kind == "weights" and not varied(self._reference, list(self._reference.parameters)):
            raise _NoResult(LEFT_OUT)
        self._watch.start()
        kernel = Side(self._built("kernel", "ModelNew"), self._placement, is_training=self._is_training)
        self._watch.stop()
        pairing = paired(self._reference, kernel)
        if kind == "weights":
            self._vary(list(pairing.names), inputs)
        values = self._reference.built | self._weights
        copies = {theirs: values[ours].reshape(kernel.built[theirs].shape) for ours, theirs in pairing.names.items()}
        copies = {name: x.to(kernel.built[name]) for name, x in copies.items()}
        try:
            verdict = self._verdict(kernel, copies, pairing.names, inputs)
            is_changed = any(not torch.equal(x, kernel.built[name]) for name, x in copies.items())
            if not verdict.passed and is_changed and not self._weights and not self._pair.grad:
                # It may have drawn the same weights and folded something into them.
                verdict = max(verdict, self._verdict(kernel, {}, pairing.names, inputs), key=lambda each: each.passed)
            if verdict.passed and not verdict.inconclusive and self._passes_stale_answer(inputs):
                verdict = verdict._replace(inconclusive=True, message=_INDEPENDENT)
        except UsageError as error:
            if self._stopwatch.is_running:
                raise
            return Outcome("unsupported", str(error), tags=(BEYOND_OPVET,), extra=self._facts(inputs))

        notes = [f"judged at the declared precision {self._pair.precision}"] * bool(self._pair.precision)
        if pairing.missing:
            notes.append(f"ModelNew has no parameter to match {_listed(pairing.missing)}")
        unchecked = [name for name in pairing.missing + pairing.rearranged if self._is_trained(name)]
        if verdict.passed and not verdict.inconclusive and unchecked:
            message = f"the gradient of {_listed(unchecked)} is not checked: ModelNew holds it in another form, or not"
            verdict = verdict._replace(inconclusive=True, message=f"{message} at all")
        if not verdict.passed and self._weights:
            notes.append(f"both models were given other values of {_listed(list(self._weights))}")
        return Outcome.of(verdict, notes)._replace(extra=self._facts(inputs))

    @contextmanager
    def _in_reference(self) -> Iterator[None]:
        """What goes wrong there is the user's mistake, and says nothing of the kernel."""
        try:
            yield
        except (MemoryError, torch.OutOfMemoryError, _NoResult):
            raise
        except (Exception, SystemExit) as error:
            file = self._pair.reference
            frames = traceback.extract_tb(error.__traceback__)
            lines = [f":{frame.lineno}" for frame in frames if frame.filename == str(Path(file).absolute())]
            raise _NoResult(BAD_REFERENCE, f"{file}{''.join(lines[-1:])}: {type(error).__name__}: {error}") from None

    def _built(self, side: str, name: str) -> torch.nn.Module:
        model, reference = defined(self._trials.module(side), name), self._trials.module("reference")
        seed_everything(self._seed)
        arguments: Any = getattr(reference, "get_init_inputs", list)()
        seed_everything(self._seed)
        built = model(*arguments)
        if not isinstance(built, torch.nn.Module):
            raise TypeError(f"{name} is not a torch.nn.Module")
        return built

    def _drawn(self, seed: int) -> list[Any]:
        with self._in_reference():
            seed_everything(seed)
            inputs = defined(self._trials.module("reference"), "get_inputs")()
            if not isinstance(inputs, list | tuple):
                raise TypeError(f"get_inputs returns a list of arguments, not a {type(inputs).__name__}")
            return list(tree_map(self._placement.of, data.copied(inputs)))

    def _answer(self, inputs: list[Any]) -> Any:
        """The reference's, as PyTorch computes it."""
        self._reference.load(self._weights)
        seed_everything(self._seed)
        with torch.no_grad():
            try:
                return data.copied(self._reference(*data.copied(inputs)))
            except NotImplementedError:
                if (dtype := self._placement.dtype) is None or dtype.itemsize > 2:
                    raise
            # The CPU lacks some operations in 16 bits.
            wide = self._placement._replace(dtype=torch.float32).of
            outputs = self._reference(*tree_map(wide, inputs), weights=tree_map(wide, self._reference.tensors))
            return tree_map(self._placement.of, outputs)

    def _is_finite_on(self, inputs: list[Any]) -> bool:
        try:
            return data.is_finite(inputs) and data.is_finite(self._answer(inputs))
        except (RuntimeError, ValueError, AssertionError):  # as for a probability above 1
            return False

    def _variant(self, kind: str, given: list[Any]) -> list[Any]:
        reason = ""
        for inputs in data.variants(kind, given):
            if self._is_finite_on(inputs):
                return inputs
            reason = "the reference has no finite result on such data"
        raise _NoResult(LEFT_OUT, reason)

    def _vary(self, names: list[str], inputs: list[Any]) -> None:
        seed_everything(self._seed + 3)
        self._weights = varied(self._reference, names)
        if not self._weights:
            raise _NoResult(LEFT_OUT, "ModelNew has none of the parameters that would be varied")
        if not self._is_finite_on(inputs):
            raise _NoResult(LEFT_OUT, "the reference has no finite result with other weights")

    def _is_trained(self, name: str) -> bool:
        parameter = self._reference.parameters.get(name)
        return self._pair.grad and parameter is not None and parameter.requires_grad

    def _verdict(self, kernel: Side, values: Weights, names: dict[str, str], inputs: list[Any]) -> Verdict:
        with self._in_reference():
            self._answer(inputs)  # before the kernel can be blamed for a mistake that both files have
        self._reference.load(self._weights)
        kernel.load(values)
        # An earlier call on other data shows a result that is kept, or a workspace that is not cleared.
        with torch.no_grad():
            self._run_kernel(kernel, data.copied(self._others), {})
        kernel.load(values, names.values())
        trained = {ours: theirs for ours, theirs in names.items() if self._is_trained(ours)}

        def under_test(*inputs: Any, **parameters: torch.Tensor) -> Any:
            own = {trained[name.removeprefix(_SELF)]: x for name, x in parameters.items()}
            weights = {name: x.reshape(kernel.built[name].shape).to(kernel.built[name]) for name, x in own.items()}
            return self._run_kernel(kernel, inputs, weights)

        # As arguments, the parameters have their gradients judged under the reference's names.
        parameters = {_SELF + name: self._reference.parameters[name].detach() for name in trained}
        return self._judged(under_test, inputs, parameters, grad=self._pair.grad)

    def _judged(self, kernel: Callable[..., Any], inputs: list[Any], parameters: Weights, *, grad: bool) -> Verdict:
        def reference(*inputs: Any, **parameters: torch.Tensor) -> Any:
            return self._reference(*inputs, weights={name.removeprefix(_SELF): x for name, x in parameters.items()})

        vars(reference)["__signature__"] = inspect.signature(self._reference.model.forward)  # which names the inputs
        return verdict_on(
            kernel,
            reference,
            inputs,
            kwargs=parameters,
            grad=grad,
            precision=parse_precision(self._pair.precision),
            tolerance=self._job.rule_for("", "").tolerance,
            seed=self._seed,
        )

    def _passes_stale_answer(self, inputs: list[Any]) -> bool:
        """As a kernel would give that ignores its inputs, or keeps its first result."""
        with self._in_reference():
            right, stale = self._answer(inputs), self._answer(self._others)
        if data.differ_plainly(right, stale):
            return False
        self._reference.load(self._weights)
        return self._judged(lambda *_: data.copied(stale), inputs, {}, grad=False).passed

    def _run_kernel(self, kernel: Side, inputs: Any, weights: Weights) -> Any:
        return self._watch.run(lambda: kernel(*inputs, weights=weights))

    def _facts(self, inputs: list[Any]) -> dict[str, Any]:
        """The fields of the result that only the files can tell."""
        tensors = Arguments.of(self._reference.model, inputs, {}, grad=False, seed=0).tensors
        described = tuple(Input(name, _name(x.dtype), tuple(x.shape)) for name, x in tensors.items())
        main = [*data.floats(inputs), *data.floats(self._reference.parameters), *tensors.values()]
        return {"inputs": described, "dtype": self._job.dtype or (_name(main[0].dtype) if main else "")}


def _name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _listed(names: list[str]) -> str:
    return ", ".join(names[:4]) + f" and {len(names) - 4} more" * (len(names) > 4)
