"""LiteRT's int8 kernels under each declaration. Needs ai-edge-litert.

python benchmarks/litert.py
"""

from collections import Counter

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import opvet

RESOLVERS = {"reference": OpResolverType.BUILTIN_REF, "optimised": OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES}
DECLARATIONS = (None, "fixed-point-one-rounding", "fixed-point-two-roundings")


def filled(kind, **fields):
    item = kind()
    vars(item).update(fields)
    return item


def run(code, options, tensors, resolver):
    """One operator. Each tensor is an array, its scales and its zero point; the first is fed and the last given."""
    described = [
        filled(
            schema.TensorT,
            shape=list(x.shape),
            type=schema.TensorType.INT32 if x.dtype == np.int32 else schema.TensorType.INT8,
            buffer=index + 1,
            quantization=filled(
                schema.QuantizationParametersT, scale=np.ravel(scales), zeroPoint=[int(zero)] * np.size(scales)
            ),
        )
        for index, (x, scales, zero) in enumerate(tensors)
    ]
    last, name = len(tensors) - 1, type(options).__name__.removesuffix("T")
    operator = filled(schema.OperatorT, inputs=list(range(last)), outputs=[last], builtinOptions=options)
    operator.builtinOptionsType = getattr(schema.BuiltinOptions, name)
    constants = [filled(schema.BufferT, data=x.ravel().view(np.uint8)) for x, _, _ in tensors[1:-1]]
    model = filled(
        schema.ModelT,
        version=3,
        operatorCodes=[filled(schema.OperatorCodeT, builtinCode=code, deprecatedBuiltinCode=code, version=3)],
        subgraphs=[filled(schema.SubGraphT, tensors=described, inputs=[0], outputs=[last], operators=[operator])],
        buffers=[schema.BufferT(), schema.BufferT(), *constants, schema.BufferT()],
    )
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    interpreter = Interpreter(model_content=bytes(builder.Output()), experimental_op_resolver_type=resolver)
    interpreter.allocate_tensors()
    interpreter.set_tensor(0, tensors[0][0])
    interpreter.invoke()
    return interpreter.get_tensor(last)


def trial(rng, is_conv, resolver):
    """The case as ONNX states it, and LiteRT's output."""
    depth, size = int(rng.choice([8, 19, 32])), 3 if is_conv else 1
    x = rng.integers(-128, 128, (2, 24, 24, depth), np.int8)
    w, bias = rng.integers(-127, 128, (32, size, size, depth), np.int8), rng.integers(-999, 999, 32, np.int32)
    x_scale, w_scale = np.float32(rng.uniform(0.01, 0.1)), np.float32(rng.uniform(0.002, 0.004, 32 if is_conv else ()))
    y_scale = np.float32(x_scale * 0.003 * 100 * size * depth**0.5)
    x_zero, y_zero = rng.integers(-20, 20, 2, np.int8)
    x, w = (x, w) if is_conv else (x.reshape(-1, depth), w.reshape(32, depth))
    y = np.empty((2, 22, 22, 32) if is_conv else (len(x), 32), np.int8)
    tensors = [(x, x_scale, x_zero), (w, w_scale, 0), (bias, x_scale * w_scale, 0), (y, y_scale, y_zero)]
    if not is_conv:
        y = run(schema.BuiltinOperator.FULLY_CONNECTED, schema.FullyConnectedOptionsT(), tensors, resolver)
        return "com.microsoft.QGemm", [x, x_scale, x_zero, w.T, w_scale, np.int8(0), bias, y_scale, y_zero], y
    options = filled(schema.Conv2DOptionsT, padding=schema.Padding.VALID, strideW=1, strideH=1)
    y = run(schema.BuiltinOperator.CONV_2D, options, tensors, resolver)
    x, w, y = (np.moveaxis(each, -1, 1) for each in (x, w, y))
    return "QLinearConv", [x, x_scale, x_zero, w, w_scale, np.int8(0), y_scale, y_zero, bias], y


def main():
    for name, resolver in RESOLVERS.items():
        passed, rng = Counter(), np.random.default_rng(0)
        for index in range(48):
            op, inputs, y = trial(rng, index % 2, resolver)
            for declaration in DECLARATIONS:
                try:
                    opvet.assert_correct(op, [np.asarray(x) for x in inputs], y, precision=declaration)
                    passed[op, declaration] += 1
                except AssertionError:
                    passed[op, declaration] += 0
        for (op, declaration), count in passed.items():
            print(f"{name} {op}, {declaration or 'undeclared'}: {count} of 24 pass")


if __name__ == "__main__":
    main()
