"""Tests with `steps`, for the benchmarks of the judge. Weights are scaled so that each layer keeps its input's size."""


def _weights(rows, columns, gain=1):
    return {"shape": [rows, columns], "data": {"normal": [0, (gain / rows) ** 0.5]}}


def _step(op, *inputs, output=None, **attrs):
    return {"op": op, "inputs": list(inputs), "attrs": attrs, "output": output}


def _tokens(rows, width):
    return {"shape": [rows, width], "data": "normal"}


def layers(rows, width, count=2):
    inputs = {"X": _tokens(rows, width), **{f"W{i}": _weights(width, width, 2) for i in range(count)}}
    pairs = ((_step("MatMul", "_" if i else "X", f"W{i}"), "Relu") for i in range(count))
    return {"inputs": inputs, "steps": [step for pair in pairs for step in pair]}


def gelu_epilogue(rows, width):
    inputs = {"X": _tokens(rows, width), "W": _weights(width, width), "B": [width]}
    return {"inputs": inputs, "steps": ["Gemm", "Gelu"]}


def residual_convolution(rows, width):
    side = min(rows, 12)
    inputs = {"X": [1, width, side, side], "W": [8, width, 3, 3], "B": [8], "R": [1, 8, side, side]}
    return {"inputs": inputs, "steps": [_step("Conv", "X", "W", "B", pads=[1] * 4), _step("Add", "_", "R"), "Relu"]}


def residual_norm(rows, width):
    inputs = {"X": _tokens(rows, width), "R": _tokens(rows, width), "S": [width], "B": [width]}
    steps = [_step("Add", "X", "R", output="sum"), _step("LayerNormalization", "_", "S", "B")]
    return {"inputs": inputs, "steps": steps, "outputs": ["sum"]}


def gated_mlp(rows, width):
    inputs = {"X": _tokens(rows, width), "S": [width], "U": _weights(width, 2 * width), "D": _weights(width, width)}
    steps = [
        _step("RMSNormalization", "X", "S"),
        _step("MatMul", "_", "U"),
        _step("Split", "_", output=["gate", "up"], axis=1, num_outputs=2),
        "Swish",
        _step("Mul", "_", "up"),
        _step("MatMul", "_", "D"),
    ]
    return {"inputs": inputs, "steps": steps}


def plain_attention(rows, width):
    inputs = {"Q": _tokens(rows, 32), "K": _weights(32, width), "V": _tokens(width, 32)}
    return {"inputs": inputs, "steps": [_step("MatMul", "Q", "K"), "Softmax", _step("MatMul", "_", "V")]}


def classifier_loss(rows, width):
    inputs = {"X": _tokens(rows, width), "W": _weights(width, 50, 4), "L": [rows]}
    steps = [_step("MatMul", "X", "W"), _step("SoftmaxCrossEntropyLoss", "_", "L", reduction="none")]
    return {"inputs": inputs, "steps": steps}


def router(rows, width):
    inputs = {"X": _tokens(rows, width), "W": _weights(width, 24), "K": {"values": [2]}}
    steps = [_step("MatMul", "X", "W"), "Softmax", _step("TopK", "_", "K", output=["Y", "experts"])]
    return {"inputs": inputs, "steps": steps}


def quantised_product(rows, width):
    inputs = {"X": _tokens(rows, width), "W": _weights(width, width), "S": {"values": 0.03}}
    inputs["Z"] = {"values": 3, "dtype": "int8"}
    steps = [
        _step("MatMul", "X", "W"),
        _step("QuantizeLinear", "_", "S", "Z"),
        _step("DequantizeLinear", "_", "S", "Z"),
    ]
    return {"inputs": inputs, "steps": steps}


def transformer_block(rows, width):
    """Pre-norm, with causal attention in four heads."""
    width = -(-width // 4) * 4
    inputs = {
        "X": {"shape": [1, rows, width], "data": "normal"},
        **{name: {"shape": [width], "data": {"uniform": [0.5, 1.5]}} for name in ("S1", "S2")},
        **{name: _weights(width, width) for name in ("Wq", "Wk", "Wv", "Wo")},
        "Up": _weights(width, 4 * width),
        "Down": _weights(4 * width, width),
    }
    steps = [
        _step("LayerNormalization", "X", "S1", output="normed"),
        *(_step("MatMul", "normed", f"W{name}", output=name) for name in "qkv"),
        _step("Attention", *"qkv", is_causal=1, q_num_heads=4, kv_num_heads=4),
        _step("MatMul", "_", "Wo"),
        _step("Add", "_", "X", output="residual"),
        _step("LayerNormalization", "_", "S2"),
        _step("MatMul", "_", "Up"),
        "Gelu",
        _step("MatMul", "_", "Down"),
        _step("Add", "_", "residual"),
    ]
    return {"inputs": inputs, "steps": steps}


CHAINS = {
    chain.__name__: chain
    for chain in (
        layers,
        gelu_epilogue,
        residual_convolution,
        residual_norm,
        gated_mlp,
        plain_attention,
        classifier_loss,
        router,
        quantised_product,
        transformer_block,
    )
}
