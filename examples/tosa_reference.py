"""Arm's TOSA reference model as a program for opvet. It runs in an environment of its own, which has tosa-tools.

opvet run tosa-max-pool2d tosa-conv3d -b "exec:command=tosa-env/bin/python tosa_reference.py"
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from tosa_tools import tosa_serializer as tosa

MODEL = Path(tosa.__file__).parents[1] / "bin" / "tosa_reference_model"
TYPES = {"int8": tosa.DType.INT8, "int16": tosa.DType.INT16, "int32": tosa.DType.INT32, "int64": tosa.DType.INT48}


class Declined(Exception):
    pass


def window(attrs, x, kernel):
    """The input with its channels last; then pads in TOSA's order, strides and dilations."""
    rank, sizes = x.ndim - 2, x.shape[2:]
    if attrs["auto_pad"] != "NOTSET" or attrs.get("ceil_mode") or attrs.get("group", 1) != 1:
        raise Declined("TOSA has no auto_pad, ceil_mode or groups")
    before, after = np.reshape(attrs.get("pads", [0] * 2 * rank), (2, rank))
    strides, dilations = (attrs.get(name, [1] * rank) for name in ("strides", "dilations"))
    # TOSA wants the last window to end where the padded input does, so what no window reads is cut off.
    after = after - (sizes + before + after - np.subtract(kernel, 1) * dilations - 1) % strides
    x = x[(..., *(slice(max(size + min(pad, 0), 0)) for size, pad in zip(sizes, after, strict=True)))]
    if not x.size:
        raise Declined("TOSA has no empty tensors")
    return np.moveaxis(x, 1, -1), np.ravel([before, np.maximum(after, 0)], "F").tolist(), strides, dilations


def compute(case, inputs, y):
    op, attrs, attribute = case["op"], case["attrs"], tosa.TosaSerializerAttribute()
    types = [each.dtype.name for each in (*inputs, y) if each is not None]
    if op == "MaxPool" and y.ndim == 4 and len(case["outputs"]) == 1 and types in (["int8"] * 2, ["int16"] * 2):
        kernel = attrs["kernel_shape"]
        x, pads, strides, dilations = window(attrs, inputs[0], kernel)
        if max(dilations) > 1 or any(np.greater_equal(pads, np.repeat(kernel, 2))):
            raise Declined("TOSA's pools have no dilation, and less padding than their kernel")
        attribute.MaxPool2dAttribute(kernel, strides, pads, tosa.NanPropagationMode.PROPAGATE)
        operator, operands = tosa.Op.MAX_POOL2D, [x]
    elif op == "ConvIntegerBias" and y.ndim == 5 and types == ["int16", "int8", "int64", "int64"]:
        x, *geometry = window(attrs, inputs[0], inputs[1].shape[2:])
        attribute.Conv3dAttribute(*geometry, False, tosa.DType.INT48)
        zero_points = np.zeros(1, np.int16), np.zeros(1, np.int8)
        operator, operands = tosa.Op.CONV3D, [x, np.moveaxis(inputs[1], 1, -1), inputs[2].ravel(), *zero_points]
    else:
        raise Declined("only max_pool2d of int8 or int16, and conv3d of int16 by int8")

    graph, result = tosa.TosaSerializer(), np.moveaxis(y, 1, -1)
    names = [graph.addConst(each.shape, TYPES[each.dtype.name], each.copy()).name for each in operands]
    output = graph.addOutput(result.shape, TYPES[y.dtype.name]).name
    graph.addOperator(operator, names, [output], attribute)
    result[...] = evaluated(graph, output)


def evaluated(graph, output):
    """By the model's program, since its Python interface cannot return 48-bit values."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "graph.tosa").write_bytes(graph.serialize())
        files = {"tosa_file": "graph.tosa", "ifm_name": [], "ifm_file": [], "ofm_name": [output], "ofm_file": ["y.npy"]}
        Path(folder, "desc.json").write_text(json.dumps(files))
        done = subprocess.run([MODEL, "--test_desc", Path(folder, "desc.json")], capture_output=True, text=True)
        if "UNPREDICTABLE" in done.stdout + done.stderr:
            raise Declined("TOSA calls this result unpredictable")
        if done.returncode:
            raise RuntimeError(f"the reference model refuses it: {done.stderr}")
        return np.load(Path(folder, "y.npy"))


def view(tensor, memory):
    if tensor["dtype"] not in TYPES:
        raise Declined("only signed integers")
    dtype = np.dtype(tensor["dtype"])
    return np.ndarray(tensor["shape"], dtype, memory, tensor["offset"], [s * dtype.itemsize for s in tensor["strides"]])


def serve(requests, replies):
    replies.write(b"opvet 1 TOSA reference model\n")
    replies.flush()
    for line in requests:
        _, tag, size = line.split()
        case, memory = json.loads(requests.readline()), bytearray(requests.read(int(size)))
        try:
            compute(case, [each and view(each, memory) for each in case["inputs"]], view(case["outputs"][0], memory))
            replies.write(b"ok %s\n%send %s\n" % (tag, memory, tag))
        except (Declined, RuntimeError) as error:
            word = b"unsupported" if isinstance(error, Declined) else b"error"
            replies.write(b"%s %s %s\n" % (word, tag, " ".join(str(error).split()).encode()))
        replies.flush()


if __name__ == "__main__":
    serve(sys.stdin.buffer, sys.stdout.buffer)
