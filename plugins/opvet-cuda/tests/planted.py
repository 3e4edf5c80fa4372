"""A user's backend that runs the kernel of planted.cu after which a test is named."""

import re

from host_emulation import Emulated

import opvet
from opvet_cuda import KernelBackend, Launch, blocks, launches, scratch


class Planted(KernelBackend):
    name = "planted"

    @launches("Identity", "planted.cu", ["float32", "uint8"])
    def copy(self, case, inputs, outputs):
        (x,), (y,) = inputs, outputs
        test = re.search(r"/(\w+)", case.id)[1]

        def launch(kernel, source, target):
            return Launch(f"{kernel}<{x.ctype}>", blocks(x.size, 64), 64, (source, target, x.size))

        if test == "overruns_its_scratch":
            between = scratch("workspace", x.dtype, [x.size - 1])
            return [launch("sound", x, between), launch("sound", between, y)]
        return launch(test if not test.startswith("sound") else "sound", x, y)


class EmulatedPlanted(Emulated, Planted):
    name = "planted-host-emulation"


@opvet.hookimpl
def opvet_backends():
    return [Planted, EmulatedPlanted]
