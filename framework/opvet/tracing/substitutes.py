"""Catches the calls that pick a fused kernel, or leave PyTorch, before any ATen operation is reached."""

from typing import TYPE_CHECKING, Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch.overrides import TorchFunctionMode

from opvet.tracing import formulas
from opvet.tracing.tape import replaced

if TYPE_CHECKING:
    from opvet.tracing.recording import Recorder

_RECURRENT = {torch.lstm, torch.gru, torch.rnn_tanh, torch.rnn_relu}
_TO_NUMPY = {torch.Tensor.numpy, torch.Tensor.__array__}
_REWRITTEN: dict[Any, Any] = {
    torch.nn.functional.rms_norm: formulas.rms_norm,
    torch.rms_norm: formulas.rms_norm,
    torch.bilinear: formulas.bilinear,
    torch.lstm_cell: formulas.lstm_cell,
    torch.gru_cell: formulas.gru_cell,
}


class Substitutes(TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, recorder: "Recorder") -> None:
        super().__init__()
        self._recorder = recorder

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        options, recorder = options or {}, self._recorder
        if function in _TO_NUMPY and arguments[0].is_floating_point():
            raise recorder.refusal("opvet cannot follow a tensor into numpy; write the reference in one of the two")
        if function in _TO_NUMPY or function is torch.Tensor.tolist:
            recorder.read_out(arguments[0])
        if function in _RECURRENT:
            # PyTorch's own steps in Python, as those in C++ use fused cells on a GPU.
            with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None), enable_python_dispatcher():
                return function(*arguments, **options)
        if function is torch.nn.functional.scaled_dot_product_attention:
            query = arguments[0] if arguments else options["query"]
            if recorder.variant.is_decomposed or not query.is_cpu:
                dtype = _type_after_autocast(query)
                with recorder.as_one_step(dtype):
                    if dtype != query.dtype:
                        cast = lambda x: x.to(dtype) if x.is_floating_point() else x  # noqa: E731
                        arguments, options = replaced((arguments, options), torch.Tensor, cast)
                    return formulas.attention(*arguments, **options)
        if function is torch.nn.functional.multi_head_attention_forward:
            # It calls attention itself, where this mode no longer sees it.
            plain = torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH)
            with plain, recorder.as_one_step(_type_after_autocast(arguments[0])):
                return function(*arguments, **options)
        if function is torch.nn.functional.interpolate and "nearest" not in options["mode"]:
            # Taken apart before autograd sees it, so that the backward too has the errors of the weights.
            with enable_python_dispatcher(), recorder.as_one_step(arguments[0].dtype):
                return function(*arguments, **options)
        return _REWRITTEN.get(function, function)(*arguments, **options)


def _type_after_autocast(x: Any) -> Any:
    is_cast = torch.is_autocast_enabled(x.device.type) and x.dtype != torch.float64
    return torch.get_autocast_dtype(x.device.type) if is_cast else x.dtype
