"""Models as they ship, made with PyTorch's exporter and ONNX Runtime's own optimiser and quantisers."""

import logging
import warnings
from pathlib import Path

import numpy as np
import onnx
import torch
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers.optimizer import optimize_model
from torch import nn


class Block(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.first, self.second = (nn.Conv2d(channels, channels, 3, padding=1, groups=g) for g in (1, channels))

    def forward(self, x):
        return torch.relu(x + self.second(torch.relu(self.first(x))))


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 16, 3, 2, 1), nn.BatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(2), Block(16))
        self.left, self.right = nn.Conv2d(16, 16, 1), nn.Sequential(nn.Conv2d(16, 16, 3, padding=1), nn.LeakyReLU())
        self.head = nn.Sequential(Block(32), nn.AvgPool2d(2), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, 10))

    def forward(self, x):
        x = self.stem(x)
        gate = self.left(x)
        return self.head(torch.cat([gate * gate.sigmoid(), self.right(x)], 1))


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.head = nn.Embedding(100, 32), nn.Linear(24, 9)
        self.lstm, self.gru = nn.LSTM(32, 48, 2, bidirectional=True), nn.GRU(96, 24)

    def forward(self, x):
        return self.head(self.gru(self.lstm(self.words(x))[0])[0]).log_softmax(-1)


def _exported(module, x, path):
    torch.onnx.export(module.eval(), (torch.from_numpy(x),), path, input_names=["x"], opset_version=17, dynamo=False)


def _int4(source, path):
    quantiser = MatMulNBitsQuantizer(onnx.load(source), block_size=32, is_symmetric=False)
    quantiser.process()
    onnx.save(quantiser.model.model, path)


class _Calibration(quantization.CalibrationDataReader):
    def __init__(self, x):
        self.feeds = iter([{"x": x}])

    def get_next(self):
        return next(self.feeds, None)


def _decoder(rng, path):
    """Two Llama layers, in the operators that ONNX Runtime's model builder writes."""
    layer = """
        q# = MatMul(n@, wq#)  k# = MatMul(n@, wk#)  v# = MatMul(n@, wv#)
        rq# = com.microsoft.RotaryEmbedding(q#, position_ids, cos, sin)
        rk# = com.microsoft.RotaryEmbedding(k#, position_ids, cos, sin)
        a#, new_k#, new_v# = com.microsoft.GroupQueryAttention<num_heads = 4, kv_num_heads = 2>(
            rq#, rk#, v#, old_k#, old_v#, lasts, total)
        o# = MatMul(a#, wo#)
        m#, , , s# = com.microsoft.SkipSimplifiedLayerNormalization<epsilon = 1e-5>(r@, o#, gamma)
        g# = MatMul(m#, wg#)  u# = MatMul(m#, wu#)  z# = Sigmoid(g#)  silu# = Mul(g#, z#)  h# = Mul(silu#, u#)
        d# = MatMul(h#, wd#)
        n#, , , r# = com.microsoft.SkipSimplifiedLayerNormalization<epsilon = 1e-5>(s#, d#, gamma)"""
    caches = {
        age: ", ".join(f"float[batch, 2, {size}, 16] {age}_{which}{i}" for i in (1, 2) for which in "kv")
        for age, size in (("old", "past"), ("new", "total"))
    }
    model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>
        g (int64[batch, tokens] input_ids, int64[batch, tokens] position_ids, int64[batch, total] attention_mask,
           {caches["old"]}) => (float[batch, tokens, 200] logits, {caches["new"]})
        <int64[1] axis = {{1}}, int64 one = {{1}}> {{
            counts = ReduceSum<keepdims = 0>(attention_mask, axis)  last = Sub(counts, one)  lasts = Cast<to = 6>(last)
            shape = Shape(attention_mask)  length = Gather(shape, one)  total = Cast<to = 6>(length)
            r0 = Gather(words, input_ids)
            n0 = SimplifiedLayerNormalization(r0, gamma)
            {"".join(layer.replace("#", str(i)).replace("@", str(i - 1)) for i in (1, 2))}
            logits = MatMul(n2, head)
        }}""")
    sizes = {"wq": (64, 64), "wk": (64, 32), "wv": (64, 32), "wo": (64, 64), "wg": (64, 160), "wu": (64, 160)}
    shapes = {f"{name}{i}": shape for name, shape in {**sizes, "wd": (160, 64)}.items() for i in (1, 2)}
    weights = {name: rng.normal(0, shape[0] ** -0.5, shape) for name, shape in {**shapes, "head": (64, 200)}.items()}
    angles = np.arange(64)[:, None] * 10000.0 ** (-np.arange(8) / 8)
    weights |= {"words": rng.normal(0, 1, (200, 64)), "gamma": rng.uniform(0.5, 1.5, 64)}
    for name, values in {**weights, "cos": np.cos(angles), "sin": np.sin(angles)}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(values), name))
    for node in model.graph.node:
        node.name = node.output[0]
    onnx.save(model, path)


def make(folder: Path, minilm: Path | None) -> dict[str, dict[str, np.ndarray]]:
    """Writes NAME.onnx for each model that is not there yet, and returns inputs by NAME."""
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    image, words = rng.normal(0, 1, (2, 3, 64, 64)).astype(np.float32), rng.integers(0, 100, (20, 2))
    mask = np.int64(np.arange(16) < [[16], [11]])
    text = {"input_ids": rng.integers(1000, 9000, (2, 16)), "attention_mask": mask, "token_type_ids": 0 * mask}
    chunk = {"input_ids": rng.integers(0, 200, (1, 4)), "position_ids": 6 + np.arange(4)[None]}
    chunk |= {f"old_{which}{i}": np.float32(rng.normal(0, 1, (1, 2, 6, 16))) for i in (1, 2) for which in "kv"}
    chunk["attention_mask"] = np.ones((1, 10), np.int64)

    def quantised(form):
        options = {"quant_format": form, "per_channel": True, "activation_type": quantization.QuantType.QUInt8}
        return lambda path: quantization.quantize_static(
            folder / "network.onnx", path, _Calibration(image), reduce_range=True, **options
        )

    recipes = {
        "network": (lambda path: _exported(Network(), image, path), {"x": image}),
        "network-qdq": (quantised(quantization.QuantFormat.QDQ), {"x": image}),
        "network-qoperator": (quantised(quantization.QuantFormat.QOperator), {"x": image}),
        "recurrent": (lambda path: _exported(Tagger(), words, path), {"x": words}),
        "decoder": (lambda path: _decoder(rng, path), chunk),
        "decoder-int4": (lambda path: _int4(folder / "decoder.onnx", path), chunk),
    }
    if minilm is not None:
        recipes |= {
            "minilm": (lambda path: path.write_bytes(minilm.read_bytes()), text),
            "minilm-optimised": (
                lambda path: optimize_model(str(minilm), "bert", 12, 384).save_model_to_file(str(path)),
                text,
            ),
            "minilm-int4": (lambda path: _int4(folder / "minilm-optimised.onnx", path), text),
        }
    folder.mkdir(parents=True, exist_ok=True)
    for name, (write, feeds) in recipes.items():
        if not (folder / f"{name}.onnx").exists():
            write(folder / f"{name}.onnx")
        np.savez(folder / f"{name}.npz", **feeds)
    return {name: feeds for name, (_, feeds) in recipes.items()}
