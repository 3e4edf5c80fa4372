"""What the benchmarks of `opvet.check` on other people's code share: one check's outcome, and a planted gain."""

from unittest import mock

import torch
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree

import opvet

GAINS = {torch.float32: 1e-4, torch.float16: 2.5e-3, torch.bfloat16: 2e-2}


def at_full_precision():
    """On a GPU, PyTorch's defaults allow TF32 in convolutions, and 16-bit partial sums."""
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False
    torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False


def outcome(kernel, reference, inputs, **options):
    """A word, and the message. "crash" is an exception that opvet did not mean to raise."""
    try:
        # Looking for the step to blame can take longer than the verdict, and does not change it.
        with mock.patch("opvet.tracing.explaining.blamed", return_value=None):
            return "pass", f"{opvet.check(kernel, reference, inputs, **options).used:.2f}"
    except opvet.Inconclusive as error:
        return "inconclusive", str(error)
    except opvet.UsageError as error:
        return "no rule", str(error)
    except AssertionError as error:
        return "fail" if " is wrong. " in str(error) else "crash", str(error).partition("\n")[0]
    except Exception as error:
        return "crash", f"{type(error).__name__}: {error}".partition("\n")[0]


def by_reruns(kernel, reference, inputs, **options):
    """The screen compares a kernel with eager's own errors, so eager is a test of the allowance only without it."""
    with mock.patch("opvet.tracing.screen.cleared", return_value=None):
        return outcome(kernel, reference, inputs, **options)


class _Widening(TorchFunctionMode):
    def __torch_function__(self, function, types, arguments=(), options=None):
        if not getattr(function, "__name__", "").startswith(("conv_transpose", "avg_pool3d", "lstm")):
            return function(*arguments, **options or {})
        wide = pytree.tree_map_only(torch.Tensor, torch.Tensor.float, arguments)
        return pytree.tree_map(lambda y: y.to(arguments[0]), function(*wide, **options or {}))


def mended(function):
    """A CPU adds up a 16-bit transposed convolution in 16 bits, and may lack avg_pool3d and LSTM. This mends them."""

    def kernel(*inputs):
        with _Widening():
            return function(*inputs)

    return kernel


def floats_in(result):
    return [y for y in pytree.tree_leaves(result) if torch.is_tensor(y) and y.is_floating_point()]


def gained(result, gain):
    def scaled(y):
        return (y.double() * (1 + gain)).to(y.dtype) if y.is_floating_point() else y

    return pytree.tree_map_only(torch.Tensor, scaled, result)


def with_gain(function, gain):
    return lambda *inputs, **options: gained(function(*inputs, **options), gain)


def shows_gain(result, gain):
    """A gain is no fault in zeros, or in what is not finite."""
    pairs = zip(floats_in(result), floats_in(gained(result, gain)), strict=True)
    return any(((a != b) & a.isfinite()).any() for a, b in pairs)
