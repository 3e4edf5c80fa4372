"""Recurrent layers: RNN, GRU and LSTM."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from opvet.core.data import integers, uniform
from opvet.core.errors import suggest
from opvet.numerics.expected import either, or_where
from opvet.numerics.precision import arithmetic, computing_with, widen
from opvet.numerics.rerun import PLAIN, evaluating
from opvet.numerics.tiles import TILE_ELEMENTS, boxes
from opvet.numerics.traced import any_form, function, plain
from opvet.operators.base import Array, Case, Data, Draw, Expected, Operator, Shape, Tensor, Tiles, require
from opvet.operators.common import filled_to, optional_input, require_shape, within_limits
from opvet.operators.functions import elu, leaky, sigmoid, softplus
from opvet.operators.moves import require_rank

# Fused cells take their gates from exponentials or polynomials, and so to a few roundings of 1.
_GATE_FLOOR = 8
# Enough sequences for BLAS to repay reading the weights.
_LEAST_ROWS = 16

Activation = Callable[[Array], Array]
States = tuple[Array, ...]  # the hidden state, and an LSTM's cell


def _tanh(x: Array) -> Array:
    return function(np.tanh, x, floor=_GATE_FLOOR)


def _sigmoid(x: Array) -> Array:
    return function(sigmoid, x)


# Each with the defaults of its alpha and beta, as far as it has them. None has no default.
_ACTIVATIONS: dict[str, tuple[Callable[..., Array], tuple[float | None, ...]]] = {
    "Sigmoid": (_sigmoid, ()),
    "Tanh": (_tanh, ()),
    "Relu": (lambda x: np.maximum(x, 0), ()),
    "Affine": (lambda x, alpha, beta: x * alpha + beta, (1.0, 0.0)),
    "LeakyRelu": (leaky, (0.01,)),
    "ThresholdedRelu": (lambda x, alpha: np.where(x >= alpha, x, 0), (1.0,)),
    "ScaledTanh": (lambda x, alpha, beta: _tanh(x * beta) * alpha, (None, None)),
    "HardSigmoid": (lambda x, alpha, beta: np.clip(x * alpha + beta, 0, 1), (0.2, 0.5)),
    "Elu": (elu, (1.0,)),
    "Softsign": (lambda x: x / (1 + np.abs(x)), ()),
    "Softplus": (softplus, ()),
}
_SPELLINGS = {name.lower(): name for name in _ACTIVATIONS}
_USUAL = {"RNN": ("Tanh",), "GRU": ("Sigmoid", "Tanh"), "LSTM": ("Sigmoid", "Tanh", "Tanh")}
_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


class _Layer(NamedTuple):
    """One direction."""

    attrs: Any
    activations: Sequence[Activation]
    r: Array
    r_bias: Array | None
    peepholes: Array | None
    clips_cell: bool = False

    def activated(self, which: int, x: Array) -> Array:
        limit = self.attrs.get("clip")
        return self.activations[which](x if limit is None else np.clip(x, -limit, limit))

    def recurrence(self, h: Array, gates: slice = slice(None)) -> Array:
        product = h @ self.r[gates].T
        return product if self.r_bias is None else product + self.r_bias[gates]


def _rnn_step(layer: _Layer, given: Array, h: Array) -> States:
    return (layer.activated(0, given + layer.recurrence(h)),)


def _gru_step(layer: _Layer, given: Array, h: Array) -> States:
    size = h.shape[1]
    both, last = slice(2 * size), slice(2 * size, None)
    gates = layer.activated(0, given[:, both] + layer.recurrence(h, both))
    update, reset = gates[:, :size], gates[:, size:]
    is_linear_first = layer.attrs.get("linear_before_reset")
    earlier = reset * layer.recurrence(h, last) if is_linear_first else layer.recurrence(reset * h, last)
    new = layer.activated(1, given[:, last] + earlier)
    return (any_form(lambda: (1 - update) * new + update * h, lambda: new + update * (h - new)),)


def _lstm_step(layer: _Layer, given: Array, h: Array, c: Array) -> States:
    sums = (given + layer.recurrence(h)).reshape(len(h), 4, h.shape[1])

    def gate(index: int, cell: Array) -> Array:
        seen = sums[:, index] if layer.peepholes is None else sums[:, index] + layer.peepholes[index] * cell
        return layer.activated(0, seen)

    admitted = gate(0, c)
    kept = 1 - admitted if layer.attrs["input_forget"] else gate(2, c)
    c = kept * c + admitted * layer.activated(1, sums[:, 3])
    return gate(1, c) * (layer.activated(2, c) if layer.clips_cell else layer.activations[2](c)), c


_STEPS: dict[str, Callable[..., States]] = {"RNN": _rnn_step, "GRU": _gru_step, "LSTM": _lstm_step}


def _directions(case: Case) -> int:
    return 2 if case.attrs["direction"] == "bidirectional" else 1


def _activations(case: Case) -> list[Activation]:
    """Of every direction in turn. Each takes the next alpha and the next beta only if it has a use for them."""
    count = len(_USUAL[case.op]) * _directions(case)
    names = case.attrs.get("activations", _USUAL[case.op] * _directions(case))
    # RNN's own default has two, whatever the direction.
    is_whole = len(names) == count or (case.op == "RNN" and len(names) == 2)
    require(is_whole, f"this {case.op} needs {count} activations, not {len(names)}", "attrs", "activations")
    stated = [iter(case.attrs.get(key, ())) for key in ("activation_alpha", "activation_beta")]
    found: list[Activation] = []
    for name in names[:count]:
        message = f"there is no activation '{name}'{suggest(name, _ACTIVATIONS)}"
        require(name.lower() in _SPELLINGS, message, "attrs", "activations")
        formula, defaults = _ACTIVATIONS[_SPELLINGS[name.lower()]]
        values = [next(given, d and float(np.float32(d))) for given, d in zip(stated, defaults, strict=False)]
        require(None not in values, f"{name} needs an activation_alpha and an activation_beta", "attrs", "activations")
        found.append(partial(formula, **dict(zip(("alpha", "beta"), values, strict=False))))
    return found


def recurrent(case: Case, x: Array, w: Array, r: Array, *optional: Array | None) -> Tiles:
    bias, lengths, first_h, first_c, peepholes = filled_to(5, optional)
    is_batch_first, names = case.attrs.get("layout"), [y.name for y in case.outputs]
    if is_batch_first:
        x, (first_h, first_c) = x.swapaxes(0, 1), (a if a is None else a.swapaxes(0, 1) for a in (first_h, first_c))
    (steps, batch, _), size = x.shape, r.shape[2]
    lengths = np.full(batch, steps) if lengths is None else lengths
    for turn in range(_directions(case)):
        weights = [a if a is None else widen(a[turn]) for a in (w, r, bias, peepholes)]
        for (rows,) in boxes((batch,), max(TILE_ELEMENTS // max(steps * size, 1), _LEAST_ROWS)):
            zeros = np.zeros((rows.stop - rows.start, size), arithmetic().work)
            states = [zeros if a is None else widen(a[turn, rows]) for a in (first_h, first_c)]
            one = slice(turn, turn + 1)
            last = (rows, one) if is_batch_first else (one, rows)
            places = {"Y": (rows, slice(0, steps), one) if is_batch_first else (slice(0, steps), *last)}
            arrays: Any = (widen(x[:, rows]), lengths[rows], *weights, *states[: 1 + (case.op == "LSTM")])
            yield {name: places.get(name, last) for name in names}, partial(_results, case, turn, *arrays)


def _results(case: Case, turn: int, x: Array, lengths: Array, *arrays: Any) -> list[Expected]:
    results = [Expected(y) for y in _unrolled(case, turn, x, lengths, *arrays)]
    if case.op == "LSTM" and "clip" in case.attrs:
        # ONNX clips "the input of activations". Runtimes differ on whether the cell, on its way out, is one.
        with evaluating(PLAIN), computing_with(arithmetic().untracked):
            clipped = _unrolled(case, turn, plain(x), lengths, *map(plain, arrays), clips_cell=True)
        results = list(map(either, results, clipped))
    # An empty sequence has no last output. Runtimes give its initial state, or zeros.
    results[1:] = [or_where(y, (lengths == 0)[:, None], 0) for y in results[1:]]
    if case.attrs.get("layout"):
        results = [results[0].moved(lambda y: y.swapaxes(0, 1)), *results[1:]]
    axis = bool(case.attrs.get("layout"))
    by_name = {
        name: y.moved(partial(np.expand_dims, axis=axis + (name == "Y")))
        for name, y in zip(("Y", "Y_h", "Y_c"), results, strict=False)
    }
    return [by_name[y.name] for y in case.outputs]


def _unrolled(case: Case, turn: int, x: Array, lengths: Array, *arrays: Any, clips_cell: bool = False) -> States:
    """Every hidden state as [step, sequence, unit], with zeros past a sequence's end, and then the last states."""
    w, r, bias, peepholes, *states = arrays
    count, (steps, rows, width) = len(_USUAL[case.op]), x.shape
    activations = _activations(case)[turn * count : (turn + 1) * count]
    w_bias, r_bias = (None, None) if bias is None else bias.reshape(2, -1)
    layer = _Layer(case.attrs, activations, r, r_bias, peepholes if peepholes is None else peepholes.reshape(3, -1))
    layer = layer._replace(clips_cell=clips_cell)
    given = (x.reshape(steps * rows, width) @ w.T).reshape(steps, rows, len(w))
    given = given if w_bias is None else given + w_bias
    y = np.zeros((steps, *states[0].shape), x.dtype)
    for step in range(steps)[:: -1 if turn or case.attrs["direction"] == "reverse" else 1]:
        new, is_on = _STEPS[case.op](layer, given[step], *states), (step < lengths)[:, None]
        states = list(new) if is_on.all() else [np.where(is_on, *pair) for pair in zip(new, states, strict=True)]
        y[step] = np.where(is_on, plain(states[0]), 0)
    return y, *map(plain, states)


def _steps_and_batch(case: Case) -> Shape:
    return case.input(0).shape[:2][:: -1 if case.attrs.get("layout") else 1]


def _shapes(case: Case, x: Tensor, w: Tensor, r: Tensor, *optional: Tensor | None) -> list[Shape]:
    for tensor in (x, r):
        require_rank(tensor, 3, 3)
    (steps, batch), turns, size = _steps_and_batch(case), _directions(case), case.attrs.get("hidden_size", r.shape[2])
    require(size > 0, "the hidden state cannot be empty", "attrs", "hidden_size")
    require(case.attrs.get("clip", 1) > 0, "clip must be positive", "attrs", "clip")
    _activations(case)
    gates, state = _GATES[case.op] * size, (batch, turns, size) if case.attrs.get("layout") else (turns, batch, size)
    shapes = (turns, gates, x.shape[2]), (turns, gates, size), (turns, 2 * gates), (batch,), state, state
    for position, shape in enumerate((*shapes, (turns, 3 * size)), 1):
        require_shape(optional_input(case, position), shape)
    return [(batch, steps, turns, size) if case.attrs.get("layout") else (steps, *state), state, state]


def _lengths_data(case: Case, lengths: Tensor) -> Data:
    steps = _steps_and_batch(case)[0]
    return integers(min(steps, 1), steps)


def _weights_data(gain: float) -> Callable[[Case, Tensor], Data]:
    """Scaled to the fan-in, so that gates do not saturate and errors die away as they do in a trained layer."""

    def data(case: Case, weights: Tensor) -> Data:
        limit = gain / max(weights.shape[2], 1) ** 0.5
        return uniform(-limit, limit)

    return data


def _products(case: Case) -> int:
    steps, batch = _steps_and_batch(case)
    return steps * batch * (case.input(1).size + case.input(2).size)


def _sample(op: str, draw: Draw) -> dict[str, Any]:
    steps, batch, width, size = draw.size(1, 7), draw.size(1, 5), draw.size(1, 33), draw.size(1, 33)
    attrs: dict[str, Any] = {"hidden_size": size, "direction": draw.pick(_CHOICES["direction"])}
    turns, gates = 1 + (attrs["direction"] == "bidirectional"), _GATES[op] * size
    x, state = [steps, batch, width], [turns, batch, size]
    if draw.opset >= 14 and draw.chance(0.15):
        x, state, attrs["layout"] = [batch, steps, width], [batch, turns, size], 1
    optional = {"B": [turns, 2 * gates], "sequence_lens": [batch], "initial_h": state}
    if op == "LSTM":
        optional |= {"initial_c": state, "P": [turns, 3 * size]}
    if flag := {"LSTM": "input_forget", "GRU": "linear_before_reset"}.get(op):
        attrs[flag] = int(draw.chance(0.3))
    if draw.chance(0.2):
        attrs["clip"] = draw.pick((0.5, 2.0))
    if draw.chance(0.3):
        gate = ["HardSigmoid"] if op != "RNN" else []
        others = [draw.pick(("Relu", "Softsign", "Tanh")) for _ in _USUAL[op][len(gate) :]]
        attrs["activations"] = (gate + others) * turns
        attrs |= {"activation_alpha": [0.25] * turns, "activation_beta": [0.5] * turns} if gate else {}
    inputs = {"X": x, "W": [turns, gates, width], "R": [turns, gates, size]}
    inputs |= {name: shape for name, shape in optional.items() if draw.chance()}
    outputs = draw.subset(("Y", "Y_h", "Y_c")[: 2 + (op == "LSTM")], 1)
    return {"inputs": inputs, "attrs": attrs, "outputs": sorted(outputs)}


_CHOICES: dict[str, Sequence[Any]] = {
    "direction": ("forward", "reverse", "bidirectional"),
    "layout": (0, 1),
    "input_forget": (0, 1),
}
_DATA: dict[str, Any] = {
    "W": _weights_data(2),
    "R": _weights_data(1),
    "B": uniform(-0.5, 0.5),
    "P": uniform(-1, 1),
    "sequence_lens": _lengths_data,
}

OPERATORS = [
    Operator(
        op,
        recurrent,
        shapes=_shapes,
        check=within_limits(sequence_lens=lambda case: _steps_and_batch(case)[0]),
        data=_DATA,
        choices=_CHOICES,
        since=7,
        products=_products,
        sample=partial(_sample, op),
    )
    for op in _STEPS
]
