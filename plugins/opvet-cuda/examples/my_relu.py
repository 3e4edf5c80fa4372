import opvet
from opvet_cuda import KernelBackend, Launch, blocks, launches


class MyRelu(KernelBackend):
    name = "my-relu"

    @launches("Relu", "relu.cu", dtypes="float32")
    def relu(self, case, inputs, outputs):
        (x,), (y,) = inputs, outputs
        return Launch("relu", grid=blocks(x.size, 256), block=256, args=(x, y, x.size))


@opvet.hookimpl
def opvet_backends():
    return [MyRelu]
