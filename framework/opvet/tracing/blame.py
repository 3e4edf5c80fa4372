"""Finds what would give the kernel's output: products of a lower precision, or one step of the reference, scaled."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import torch

from opvet.core.declarations import parse_precision
from opvet.numerics.precision import arithmetic, computing_with
from opvet.tracing.device_array import scaled_for
from opvet.tracing.factors import Shortening
from opvet.tracing.operations import KINDS
from opvet.tracing.pieces import Piece
from opvet.tracing.replay import Alteration, Replay

# Each step tried costs a few replays, so a large reference gets fewer: this many of their elements in all.
_MOST_TRIED, _MOST_WORK = 48, 1 << 26
_NUDGE, _NEWTON_STEPS = 1e-6, 6
# An explanation leaves no more than this share of the error's rms, and nothing much beyond the allowance.
_LEFT_OVER, _MOST_SHARE, _PLAIN_SHARE = 0.6, 1.25, 5
_AS_GOOD = 1.1
# A kernel may round other factors than the reference has, such as a softmax's weights before their division.
_LEFT_BY_PRECISION = 0.8
_PRECISIONS = {"tf32": ("tf32", "TF32"), "bfloat16-operands": ("bfloat16", "bfloat16")}  # with a tag and a name
_SCALES = {"mul": "scale", "div": "divisor"}
_CONSTANTS = _SCALES | {"add": "constant", "sub": "constant", "rsub": "constant", "pow": "exponent"}


def blamed(piece: Piece, got: Any, allowed: Any, passes_under: Callable[[str], bool]) -> tuple[str, str] | None:
    """A tag and a sentence, if something explains the kernel's values in this piece."""
    tape, replay = piece.tape, Replay(piece.tape, names=[piece.name])
    most = min(_MOST_TRIED, max(scaled_for(got, _MOST_WORK) // max(replay.work, 1), 2))

    def values(alteration: Alteration | None, shortening: Shortening | None = None) -> Any:
        return replay(alteration, shortening)[0].value.tensor[piece.within]

    with computing_with(arithmetic().untracked):
        exact = values(None)
        weights = torch.where((got - exact).isfinite() & (allowed > 0), 1 / allowed, 0).nan_to_num(0, 0, 0)

        def weighed(difference: Any) -> Any:
            """A trial that loses a finite value keeps its NaN, and so fits nothing."""
            return torch.where(weights > 0, difference * weights, 0).ravel()

        error = weighed(got - exact)
        if torch.count_nonzero(error) < 8 or not torch.equal(got.isfinite(), exact.isfinite()):
            return None
        for declaration, shortening in _lower_precisions(replay):
            # Truncation also shrinks the values, which any gain resembles.
            left, whole = (_without(weighed(exact), each) for each in (weighed(got - values(None, shortening)), error))
            if left.norm() < _LEFT_BY_PRECISION * whole.norm() and passes_under(declaration):
                tag, name = _PRECISIONS[declaration]
                advice = f'If that is meant, declare the precision "{declaration}".'
                return tag, f"It is as if the products took their operands in {name}. {advice}"
        # The mistaken step may add a rounding, perhaps in the next binade, which a plain error leaves room for.
        fits, most_share = [], _MOST_SHARE + min(float(error.abs().max()) / _PLAIN_SHARE, 2)
        for trial in _candidates(replay, most):
            now, left = exact, error
            for _ in range(_NEWTON_STEPS):
                slope = weighed(values(trial._replace(factor=trial.factor + _NUDGE)) - now) / _NUDGE
                amount = float(slope @ left / (slope @ slope))
                if not float((left - amount * slope).norm()) < 0.97 * float(left.norm()):
                    break
                trial = trial._replace(factor=trial.factor + amount)
                left = weighed(got - (now := values(trial)))
            growth = max(float(weighed(now).norm() / weighed(exact).norm()), 1)  # larger values round more coarsely
            if left.norm() < _LEFT_OVER * error.norm() and left.abs().max() <= most_share * growth:
                fits.append((float(left.norm()), trial))
    if not fits:
        return None
    # Of those that fit about equally well, the first is a constant if any is.
    as_good = _AS_GOOD * min(left for left, _ in fits)
    trials, gain = [trial for left, trial in fits if left <= as_good], weighed(exact)
    if is_gain := bool(_without(gain, error).norm() <= as_good):
        # Another constant, such as an epsilon beside rows of one size, only happens to act as a gain on this data.
        trials = [each for each in trials if each.argument is not None and tape.nodes[each.node].name in _SCALES]
    overall = f"The values are off by a constant gain of {_factor(1 + float(gain @ error / (gain @ gain)))}."
    if not trials:
        return "gain", overall
    trial, node = trials[0], tape.nodes[trials[0].node]
    what = f"the {_CONSTANTS[node.name]}" if trial.argument is not None else f"the result of {node.name.strip('_')}"
    what += f" within {node.part_of.strip('_').removeprefix('native_')}" if node.part_of else ""
    how = "left out" if abs(trial.factor) < 0.01 else f"{_factor(trial.factor)} times as large"
    step = f"It is as if {what} at {node.line} were {how}."
    return ("gain", f"{overall} {step}") if is_gain else ("scaled-step", step)


def _without(direction: Any, error: Any) -> Any:
    return error - direction * (direction @ error) / (direction @ direction)


def _lower_precisions(replay: Replay) -> Iterator[tuple[str, Shortening]]:
    products = (node for node in replay.tape.nodes if KINDS.get(node.name) == "product")
    is_wide = any(y and y.dtype == torch.float32 for node in products for y in node.results) and replay.operands is None
    for declaration in _PRECISIONS if is_wide else ():
        bits = parse_precision(declaration).operand_bits or 0
        if bits < (arithmetic().declared.operand_bits or math.inf):
            yield from ((declaration, Shortening(bits, truncates)) for truncates in (False, True))


def _factor(factor: float) -> str:
    return f"{factor:.3g}" if abs(factor - 1) > 0.1 else f"{1 + float(f'{factor - 1:.2g}'):.10g}"


def _candidates(replay: Replay, most: int) -> Iterator[Alteration]:
    nodes = [(index, replay.tape.nodes[index]) for index, _ in replay.steps]
    nodes = [
        (i, node)
        for i, node in nodes
        if node.op is not None and any(y and y.dtype.is_floating_point for y in node.results)
    ]
    constants = [
        Alteration(index, position, 1.0)
        for index, node in nodes
        for position, x in enumerate(node.arguments[:2])
        if node.name in _CONSTANTS and type(x) in (int, float) and x
    ]
    yield from reversed(constants[: most // 2])
    computed = [Alteration(index, None, 1.0) for index, node in nodes if node.name not in ("_to_copy", "clone", "copy")]
    yield from computed[: most // 2]
