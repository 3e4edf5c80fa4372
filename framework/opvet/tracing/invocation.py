"""One call of a function or a module: its own copy of the arguments, and its results and gradients by name."""

import inspect
import zlib
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from typing import Any, NamedTuple, Self

import torch
from torch.utils import _pytree as pytree

from opvet.core.errors import UsageError
from opvet.tracing.tape import NOT_ORDINARY, as_real, is_ordinary, whole_storage

Function = Callable[..., Any]
GRADIENT = "the gradient of "


class Arguments(NamedTuple):
    leaves: dict[str, Any]  # by names such as `x` and `cache[0]`
    structure: Any
    seed: int
    differentiated: tuple[str, ...] | None  # the leaves whose gradients are wanted; None for no gradients at all
    cotangents: dict[tuple[int, Any], Any]  # by the position and shape of an output; drawn when first needed

    @classmethod
    def of(cls, reference: Function, inputs: Any, options: Mapping[str, Any], *, grad: bool, seed: int) -> Self:
        inputs = tuple(inputs) if isinstance(inputs, list | tuple) else (inputs,)
        names = _parameter_names(reference)
        paths, structure = pytree.tree_flatten_with_path((inputs, dict(options)), lambda x: type(x) is torch.Size)
        leaves = {}
        for (side, key, *rest), leaf in paths:
            name = key.key if side.idx else names[key.idx] if key.idx < len(names) else f"argument {key.idx}"
            leaves[name + pytree.keystr(rest)] = leaf
            if torch.is_tensor(leaf) and not is_ordinary(as_real(leaf)):
                raise UsageError(f"{name + pytree.keystr(rest)}: {NOT_ORDINARY}")
        floats = [name for name, x in leaves.items() if torch.is_tensor(x) and x.is_floating_point() and x.itemsize > 1]
        # As in `gradcheck`, marking some tensors leaves the others out.
        wanted = [name for name in floats if leaves[name].requires_grad] or floats
        return cls(leaves, structure, seed, tuple(wanted) if grad else None, {})

    @property
    def tensors(self) -> dict[str, Any]:
        return {name: x for name, x in self.leaves.items() if torch.is_tensor(x)}

    @torch.inference_mode(False)  # type: ignore[untyped-decorator]
    def copied(self) -> Self:
        """With the caller's strides, and sharing memory just as the caller's tensors do."""
        storages: dict[Any, Any] = {}

        def copy(x: Any) -> Any:
            x = x.resolve_conj()
            key = x.device, x.untyped_storage().data_ptr()
            storage = storages[key] = storages.get(key) or x.untyped_storage().clone()
            return x.new_empty(0).detach().set_(storage, x.storage_offset(), x.shape, x.stride())

        # An object such as a cache may change too. Neither side must see what the other did to it.
        with_state = {name: deepcopy(x) for name, x in self.leaves.items() if _holds_tensors(x)}
        return self._replace(leaves=self.leaves | with_state | {name: copy(x) for name, x in self.tensors.items()})

    def changed_from(self, original: "Arguments", but: Collection[str]) -> str | None:
        """The name of a tensor whose memory differs. Those in `but` are put back first."""
        for name in but:
            self.leaves[name].detach().copy_(original.leaves[name].detach())
        differing = [name for name, x in self.tensors.items() if not _same_memory(x, original.leaves[name])]
        own = (name for name in differing if not _same_bits(self.leaves[name], original.leaves[name]))
        return next(own, f"the memory around {differing[0]}") if differing else None


def _holds_tensors(value: Any, depth: int = 3) -> bool:
    if callable(value) or torch.is_tensor(value) or inspect.ismodule(value) or not depth:
        return False
    fields = pytree.tree_leaves(getattr(value, "__dict__", {}))
    return any(torch.is_tensor(x) or _holds_tensors(x, depth - 1) for x in fields)


def _same_memory(a: Any, b: Any) -> bool:
    return _same_bits(whole_storage(a), whole_storage(b))


def _same_bits(a: Any, b: Any) -> bool:
    a, b = as_real(a), as_real(b)
    bits = getattr(torch, f"int{8 * a.itemsize}")
    return bool(torch.equal(a.detach().view(bits), b.detach().view(bits)))


def _parameter_names(function: Function) -> list[str]:
    try:
        parameters = inspect.signature(getattr(function, "forward", function)).parameters.values()
    except (TypeError, ValueError):  # PyTorch's own functions have no signature
        return []
    return [each.name for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]


def parameters_of(function: Function) -> dict[str, Any]:
    found = function.named_parameters() if isinstance(function, torch.nn.Module) else ()
    return {name.removeprefix("_orig_mod."): x for name, x in found if x.requires_grad and x.is_floating_point()}


def named_outputs(result: Any) -> dict[str, Any]:
    return {"output" + pytree.keystr(path): y for path, y in pytree.tree_flatten_with_path(result)[0] if y is not None}


class _Linked(torch.autograd.Function):  # type: ignore[misc]
    """A tensor whose gradient goes to `anchor`. Unlike a leaf, it may be written in place."""

    @staticmethod
    def forward(context: Any, anchor: Any, hidden: list[Any]) -> Any:
        context.set_materialize_grads(False)  # a gradient that is missing must not arrive as zeros
        return hidden[0].detach()

    @staticmethod
    def backward(context: Any, gradient: Any) -> Any:
        return gradient, None


class Results(NamedTuple):
    outputs: dict[str, Any]
    gradients: dict[str, Any]  # None for one that does not arrive
    differentiable: tuple[int, ...]  # the positions of the outputs that the gradients come from


def invoked(function: Function, arguments: Arguments, differentiable: Collection[int] | None = None) -> Results:
    """Gradients come from the outputs at the positions in `differentiable`, or from all that have them."""
    leaves, anchors, wants_gradients = dict(arguments.leaves), {}, arguments.differentiated is not None
    gpus = {x.device.index for x in arguments.tensors.values() if x.is_cuda}
    with (
        torch.inference_mode(False),
        torch.set_grad_enabled(wants_gradients),
        torch.random.fork_rng(gpus),
        _attributes_kept(function, *leaves.values()),
    ):
        for name in arguments.differentiated or ():
            anchors[name] = leaves[name].new_zeros(()).expand(leaves[name].shape).requires_grad_()
            leaves[name] = _Linked.apply(anchors[name], [leaves[name]])
        torch.clear_autocast_cache()
        for generator in (torch.default_generator, *(torch.cuda.default_generators[index] for index in gpus)):
            generator.manual_seed(arguments.seed)
        inputs, options = pytree.tree_unflatten(list(leaves.values()), arguments.structure)
        outputs = named_outputs(function(*inputs, **options))
        ends = {i: y for i, y in enumerate(outputs.values()) if torch.is_tensor(y) and y.requires_grad}
        ends = {i: y for i, y in ends.items() if differentiable is None or i in differentiable}
        anchors |= parameters_of(function) if wants_gradients else {}
        found = [None] * len(anchors)
        if ends and anchors:
            cotangents = [_cotangent(arguments, i, y).clone() for i, y in ends.items()]
            found = torch.autograd.grad(list(ends.values()), list(anchors.values()), cotangents, allow_unused=True)
    return Results(outputs, {GRADIENT + name: g for name, g in zip(anchors, found, strict=True)}, tuple(ends))


def modules_among(*values: Any) -> list[Any]:
    """With their submodules. A method stands for its module."""
    owners = (getattr(value, "__self__", value) for value in values)
    return [each for owner in owners if isinstance(owner, torch.nn.Module) for each in owner.modules()]


@contextmanager
def _attributes_kept(*values: Any) -> Iterator[None]:
    """A module may keep state from call to call, as `self.hidden = y` does. Every call must start from the same."""
    tables = [table for module in modules_among(*values) for table in (vars(module), module._buffers)]
    before = [dict(table) for table in tables]
    try:
        yield
    finally:
        for table, entries in zip(tables, before, strict=True):
            table.clear()
            table.update(entries)


def _cotangent(arguments: Arguments, position: int, output: Any) -> Any:
    key = position, output.shape
    if key not in arguments.cotangents:
        with torch.utils._python_dispatch._disable_current_modes():
            generator = torch.Generator(output.device).manual_seed(zlib.crc32(f"{arguments.seed} {position}".encode()))
            drawn = torch.randn(output.shape, generator=generator, device=output.device)
            # A small one for a scalar loss would push float16 gradients towards underflow.
            arguments.cotangents[key] = (drawn if output.numel() > 1 else 1 + drawn.abs()).to(output.dtype)
    return arguments.cotangents[key].to(output.dtype)
