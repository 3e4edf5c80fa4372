"""The device that a kernel runs on, and the watch that is kept while it runs."""

from collections.abc import Callable
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from opvet.core.errors import Unusable
from opvet.kernels.poison import poison_new_memory
from opvet.workers.examiner import Stopwatch


def opened_device(name: str | None) -> tuple[torch.device, dict[str, str]]:
    """A GPU by default, if there is one. Also the facts for the reports."""
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
        torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise Unusable(f"the device {name}: {str(error).splitlines()[0]}") from None
    # PyTorch's own convolutions use TF32 by default, and its products 16-bit partial sums. The kernel would be blamed.
    torch.backends.cudnn.allow_tf32, matmul = False, torch.backends.cuda.matmul
    matmul.allow_fp16_reduced_precision_reduction = matmul.allow_bf16_reduced_precision_reduction = False
    shown = torch.cuda.get_device_name(device) if device.type == "cuda" else str(device)
    return device, {"torch": torch.__version__, "device": shown}


class Watch:
    """From `start` to `stop`, new memory is poisoned, and a hang, a crash or an error is the kernel's."""

    def __init__(self, stopwatch: Stopwatch, device: torch.device) -> None:
        self._stopwatch, self._device = stopwatch, device

    def run(self, call: Callable[[], Any]) -> Any:
        """Watches the call, and any backward pass from its outputs."""
        self.start()
        outputs = call()
        self.stop()
        for y in tree_leaves(outputs):
            if torch.is_tensor(y) and y.requires_grad:
                y.register_hook(self._before_backward)
        return outputs

    def _before_backward(self, _: torch.Tensor) -> None:
        self.start()
        torch.autograd.Variable._execution_engine.queue_callback(self.stop)

    def start(self) -> None:
        self._stopwatch.start()
        poison_new_memory(True)

    def stop(self) -> None:
        self.synchronize()
        poison_new_memory(False)
        self._stopwatch.stop()

    def synchronize(self) -> None:
        if self._device.type != "cpu":
            # Every stream, or work on another would be neither waited for nor timed.
            torch.accelerator.synchronize(self._device)
