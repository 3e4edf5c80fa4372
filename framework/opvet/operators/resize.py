"""Resize: nearest, linear and cubic, one axis after another."""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from opvet.core.data import integers, uniform
from opvet.numerics.allowance import one_step, rounded
from opvet.numerics.expected import either, or_where, unspecified
from opvet.numerics.formats import convert, float_format, is_float, kind_of, value_range
from opvet.numerics.precision import arithmetic
from opvet.numerics.tiles import TILE_ELEMENTS, boxes, within
from opvet.numerics.traced import any_form, in_own_type, plain, primitive
from opvet.operators import resampling
from opvet.operators.base import Array, Case, Data, Draw, DType, Expected, Operator, Shape, Tensor, Test, Tiles, require
from opvet.operators.common import require_shape
from opvet.operators.moves import along, require_rank, sampled
from opvet.operators.resampling import TRANSFORMS, UNIT, Line, extremes, filter_weights, transform_of, weight_error

_NEAREST: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda places: np.ceil(places - 0.5),
    "round_prefer_ceil": lambda places: np.floor(places + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}
_LEAST_WEIGHT = 1e-3  # under which a kernel may have no tap at all


class Taps(NamedTuple):
    """How one axis is interpolated. Each array ends in [output, tap]."""

    places: Array
    weights: Array
    drifts: Array  # how the weights change if the coordinate errs down, or up
    errors: Array  # of the weights themselves, and of adding the products up


def _arguments(case: Case, given: Sequence[Any]) -> tuple[Any, Any, Any]:
    """roi, scales and sizes. Opset 10 has only the scales."""
    roi, scales, sizes = [*[None] * (case.opset < 11), *given, None, None, None][:3]
    return roi, scales, sizes


def _shape(case: Case, x: Tensor, *given: Any) -> Shape:
    require_rank(x, 1)
    (roi, scales, sizes), transform, mode = _arguments(case, given), transform_of(case), case.attrs["mode"]
    if case.opset >= 11:
        place = ("attrs", "coordinate_transformation_mode")
        require(case.opset in TRANSFORMS[transform], f"opset {case.opset} has no {transform}", *place)
    require(mode != "cubic" or case.opset >= 11, "mode cubic needs opset 11", "attrs", "mode")
    require(mode == "nearest" or kind_of(x.dtype) != "bool", "bool can only be resized to the nearest", "attrs", "mode")
    if transform == "tf_crop_and_resize":
        require(roi is not None, "tf_crop_and_resize needs the input roi", "inputs")
        require_shape(roi, (2 * len(resampling.resized_axes(case, x.ndim)),))
    return tuple(each.output for each in resampling.stretches(case, x.shape, scales, sizes))


def _check_region(case: Case, x: Array | None, *given: Array | None) -> None:
    roi = _arguments(case, given)[0]
    require(roi is None or np.isfinite(roi).all(), "roi must be finite", "inputs", "roi")


def _nearest_places(case: Case, line: Line) -> list[Array]:
    """The element that each output takes, and then the others that it may take."""
    mode, places = case.attrs.get("nearest_mode", "floor"), line.coordinates()
    candidates = (places, *extremes(line, ties_are_settled=mode.startswith("round")))
    picks = [_NEAREST[mode](each) for each in candidates]
    if case.opset < 11 and line.stretch.scale < 1:
        # Opset 10 names no rounding. Shrinking, ONNX Runtime rounds up and PyTorch down.
        picks += [np.ceil(each) for each in candidates]
    clipped = np.clip(picks, 0, line.stretch.size - 1).astype(np.intp)
    return list({each.tobytes(): each for each in clipped}.values())


def _nearest(x: Array, choices: dict[int, list[Array]]) -> Expected:
    def taken(picks: tuple[Array, ...]) -> Array:
        return reduce(lambda y, step: np.take(y, step[1], step[0]), zip(choices, picks, strict=True), x)

    return either(*map(taken, itertools.product(*choices.values())))


def _taps(case: Case, line: Line) -> Taps:
    coefficient = case.attrs["cubic_coeff_a"] if case.attrs["mode"] == "cubic" else None
    size, _, scale = line.stretch
    centres, errors = line.coordinates()[:, None], line.errors()[:, None]
    squeeze = min(float(scale), 1) if case.attrs.get("antialias") else 1.0
    radius = (1 if coefficient is None else 2) / squeeze
    first, last = np.ceil(centres - errors - radius), np.floor(centres + errors + radius)
    places = first + np.arange(int((last - first).max()) + 1)
    is_counted = (places <= last) & (((places >= 0) & (places < size)) | (not case.attrs.get("exclude_outside")))
    raw = np.array([filter_weights((places - centres - e) * squeeze, coefficient) for e in (0, -errors, errors)])
    sums = (raw * is_counted).sum(-1, keepdims=True)
    sums[sums == 0] = 1
    weights = raw * is_counted / sums
    own_errors = is_counted * weight_error(coefficient) / np.abs(sums[0])
    # An error in the weights' sum reaches each of them, and every addition rounds.
    is_normalised = case.attrs.get("antialias") or case.attrs.get("exclude_outside")
    shared = (places.shape[1] + 1) * UNIT + (own_errors.sum(-1, keepdims=True) if is_normalised else 0)
    # A tap beyond the last that counts has no weight, but must not bring in a NaN either.
    places = np.clip(np.minimum(places, last), 0, size - 1).astype(np.intp)
    return Taps(places, weights[0], weights[1:] - weights[0], own_errors + shared * np.abs(weights[0]))


def _weighted(x: Array, axis: int, places: Array, weights: Array) -> Any:
    return sum(np.take(x, at, axis) * along(w, axis, x.ndim) for at, w in zip(places.T, weights.T, strict=True))


def _stored(x: Array) -> Any:
    return plain(primitive(Expected, x))


def _from_fraction(weights: Array) -> Any:
    """Two linear weights as PyTorch has them: the second is stored, and the first is 1 less that."""
    is_first = np.arange(weights.shape[1]) == (weights > 0).argmax(1)[:, None]
    second = np.where(is_first, 0, _stored(weights))
    return np.where(is_first, _stored(1 - second.sum(1, keepdims=True)), second)


def _interpolated(x: Array, taps: dict[int, Taps], axes: Iterable[int], store: Callable[[Array], Array]) -> Expected:
    """For finite values. A kernel may store the weights, and what it has between two passes, in the tensors' type."""
    size, bound = np.abs(plain(x)), np.zeros(x.shape)
    for axis in axes:
        places, weights, drifts, errors = taps[axis]
        x, weights = _stored(x), store(weights)
        weighted = partial(_weighted, axis=axis, places=places)
        if arithmetic().tracks:
            bound = weighted(bound, weights=np.abs(weights) + np.abs(drifts).max(0)) + weighted(size, weights=errors)
            bound += np.maximum(*(np.abs(weighted(x, weights=drift)) for drift in drifts))
            size = weighted(size, weights=np.abs(weights))
        x = in_own_type(weighted(x, weights=weights))
    return Expected(x, bound if arithmetic().tracks else 0.0)


def _passed(x: Array, taps: dict[int, Taps], axes: Iterable[int], weigh: Callable[[Array], Array]) -> Array:
    return reduce(lambda y, axis: _weighted(y, axis, taps[axis].places, weigh(taps[axis].weights)), axes, x)


def _lost_between_passes(x: Array, taps: dict[int, Taps], low: float, high: float) -> Any:
    """How far each output moves if what is stored between two passes is clipped to a range."""
    lost: Any = 0.0
    for count in range(1, len(taps)):
        for done in itertools.combinations(taps, count):
            between = _passed(x, taps, done, np.asarray)
            lost = lost + _passed(np.abs(between - np.clip(between, low, high)), taps, taps.keys() - done, np.abs)
    return lost


def _blended(case: Case, x: Array, taps: dict[int, Taps]) -> Expected:
    values, registers, dtype = plain(x), float_format(arithmetic().registers), case.outputs[0].dtype
    is_finite = np.isfinite(values)
    is_16_bit = is_float(dtype) and dtype.itemsize == 2  # wider types have room in the errors of their weights
    has_fraction = case.attrs["mode"] == "linear" and not case.attrs.get("antialias") and is_16_bit
    forms = itertools.product(([*taps], [*taps][::-1]), (_stored, _from_fraction)[: 1 + has_fraction])
    result = any_form(*(partial(_interpolated, np.where(is_finite, x, 0), taps, *form) for form in forms))
    if not is_float(dtype):
        low, high = value_range(dtype)
        # One that overshoots the type may saturate or wrap.
        overshoots = (result.value + result.bound >= high + 1) | (result.value - result.bound <= low - 1)
        top = high if high < 2**53 else np.nextafter(high, 0)
        inside = Expected(np.clip(result.value, low, top), result.bound + 0.5 * (len(taps) - 1))
        if arithmetic().tracks and any((each.weights < 0).any() for each in taps.values()):
            # A cubic overshoots, and what is stored saturates, as in Pillow.
            inside = inside.loosened(_lost_between_passes(values, taps, low, top))
        return unspecified(one_step.in_type(inside, dtype), overshoots)
    # Any product may be flushed.
    result = result.loosened(sum(each.places.shape[1] for each in taps.values()) * registers.smallest_normal)
    # A cubic's first pass may overflow, however little the second weighs it.
    gain = math.prod(np.abs(each.weights).sum(-1).max() for each in taps.values())
    if (is_huge := is_finite & (np.abs(values) > registers.largest / (2 * gain))).any():
        result = unspecified(result, _passed(is_huge, taps, taps, np.ones_like) > 0)
    return result if is_finite.all() else _with_non_finite(result, np.where(is_finite, 0, values), taps)


def _with_non_finite(result: Expected, specials: Array, taps: dict[int, Taps]) -> Expected:
    """NaN and infinities spread to the outputs that weigh them, and may to those that give them a weight of 0."""
    near = weight = (specials != 0).astype(specials.dtype)
    for axis in range(specials.ndim):
        if axis in taps:
            places, weights = taps[axis][:2]
            weight = _weighted(weight, axis, places, np.abs(weights))
            specials = _weighted(specials, axis, places, weights)
            # A kernel that clamps a coordinate to the edge, and not its taps, reads the edge's neighbour too.
            inward = np.clip([places.min(1) + 1, places.max(1) - 1], 0, near.shape[axis] - 1)
            places = np.column_stack([places, *inward])
        else:
            # Kernels interpolate along an image's axes even where these keep their size.
            around = np.arange(-2, 3) if axis >= min(2, specials.ndim - 2) else np.zeros(1, int)
            places = np.clip(np.arange(near.shape[axis])[:, None] + around, 0, near.shape[axis] - 1)
        near = _weighted(near, axis, places, np.ones(places.shape))
    is_reached = weight > _LEAST_WEIGHT
    result.value = np.where(is_reached, specials, result.value)
    return unspecified(or_where(result, is_reached, np.nan, np.inf, -np.inf), (near > 0) & ~is_reached)


def _outside(axes: Sequence[Line]) -> list[Array]:
    """Where tf_crop_and_resize leaves the input: exactly, by every kernel's arithmetic, and by some kernel's."""
    masks: list[Any] = [False] * 3
    for axis, line in enumerate(axes):
        if not line.is_identity:
            places, (lowest, highest), last = line.coordinates(), extremes(line), line.stretch.size - 1
            for i, (below, above) in enumerate(((places, places), (highest, lowest), (lowest, highest))):
                masks[i] = masks[i] | along((below < 0) | (above > last), axis, len(axes))
    return masks


def _extrapolated(result: Expected, masks: Sequence[Array], value: float, dtype: DType) -> Expected:
    is_outside, must, may = masks
    fill = convert(np.array(value), dtype).astype(result.value.dtype)
    filled = Expected(np.where(is_outside, fill, result.value), np.where(must, 0, np.fmax(result.bound, 0)))
    others = (np.where(must, fill, reading) for reading in (result.value, *result.others))
    filled = either(filled, np.where(may, fill, result.value), *others)
    low, high = value_range(dtype)
    is_open = may & (not is_float(dtype) and not low <= value <= high)
    if not is_float(dtype) and result.value.dtype.kind == "f":
        is_open |= is_outside & ~must  # the judge measures an integer's room from one reading only
    return unspecified(filled, is_open if result.free is None else is_open | (result.free & ~must))


def resize(case: Case, x: Array, *given: Array | None) -> Tiles:
    (roi, scales, sizes), output = _arguments(case, given), case.outputs[0]
    if not output.size:
        yield (), np.empty(output.shape, x.dtype)
        return
    axes = resampling.lines(case, resampling.stretches(case, x.shape, scales, sizes), roi)
    moving = {axis: line for axis, line in enumerate(axes) if not line.is_identity}
    is_nearest = case.attrs["mode"] == "nearest" or not moving
    plan: Any = _nearest_places if is_nearest else _taps
    plans = {axis: plan(case, line) for axis, line in moving.items()}
    masks = _outside(axes) if transform_of(case) == "tf_crop_and_resize" else []

    def resized(part: Array) -> Expected:
        result = _nearest(plain(part), plans).but(signed=True) if is_nearest else _blended(case, part, plans)
        if masks and np.any(masks[-1]):
            return _extrapolated(result, masks, case.attrs["extrapolation_value"], x.dtype)
        # Scales just above 1 change no length, and ONNX's text then also defines the scale as 1.
        return either(result, part) if moving and not masks and output.shape == x.shape else result

    leading = x.shape[: min([*moving, 2, max(x.ndim - 2, 0)])]
    for box in boxes(leading, TILE_ELEMENTS * math.prod(leading) // max(output.size, x.size)):
        yield box, partial(resized, within(x, box).astype(x.dtype if is_nearest else arithmetic().work, copy=False))


def _image_values(case: Case, tensor: Tensor) -> Data:
    if is_float(tensor.dtype):
        return uniform(-1, 1)
    low, high = value_range(tensor.dtype)
    if case.attrs["mode"] == "nearest":
        return integers(low, high)
    # Within what float32 weights can tell apart, and with room for a cubic's overshoot.
    low, high = max(low, -(2**15)), min(high, 2**15)
    margin = (high - low) // 4 if case.attrs["mode"] == "cubic" else 0
    return integers(low + margin, high - margin)


def _region(case: Case, tensor: Tensor) -> Array:
    """The middle of the last two axes, and the whole of the others."""
    is_cut = np.arange(tensor.size // 2) >= tensor.size // 2 - 2
    return np.resize([0.125 * is_cut, 1 - 0.25 * is_cut], tensor.shape)


def _sample(draw: Draw) -> Test:
    modes = ("nearest", "linear", "cubic")[: 1 if draw.dtype == "bool" else 2 if draw.opset < 11 else 3]
    attrs: Test = {"mode": draw.pick(modes)}
    image = [draw.size(1, 33) for _ in range(2 if attrs["mode"] == "cubic" else draw.pick((2, 2, 2, 3)))]
    shape = [draw.size(1, 2), draw.size(1, 3), *(image if len(image) == 2 else [min(size, 9) for size in image])]
    transform = draw.pick([name for name, opsets in TRANSFORMS.items() if draw.opset in opsets] or [""])
    if transform:
        attrs["coordinate_transformation_mode"] = transform
        attrs |= _sample_filter(draw, attrs["mode"])
    kept = [] if draw.opset >= 18 and draw.chance(0.3) else shape[:2]
    if not kept:
        attrs["axes"] = [axis - len(shape) * draw.integer(0, 1) for axis in range(2, len(shape))]
    lists: Test = {"roi": [], "scales": []} if 11 <= draw.opset < 13 else {}
    if transform == "tf_crop_and_resize":
        starts, ends = ([draw.pick(options) for _ in image] for options in ((0, 0.25, 0.1, -0.3), (1, 0.75, 0.9, 1.2)))
        lists["roi"] = [0] * len(kept) + starts + [1] * len(kept) + ends
        attrs["extrapolation_value"] = draw.pick((0, 1))
    if draw.opset < 11 or (transform != "tf_crop_and_resize" and draw.chance()):
        scales = (0.25, 0.5, 0.6, 0.75, 1, 1.5, 1.7, 2, 2, 3)
        # Where float32 and exact arithmetic differ on the output's length, so do runtimes.
        usable = [[s for s in scales if 0 < int(n * float(np.float32(s))) == int(n * s + 1e-6)] for n in shape[2:]]
        lists["scales"] = [1] * len(kept) + [draw.pick(options) for options in usable]
    else:
        lists["sizes"] = kept + [draw.size(1, min(3 * size, 65)) for size in shape[2:]]
        if not kept and draw.chance(0.3):
            attrs["keep_aspect_ratio_policy"] = "not_larger"
    return sampled(draw, "Resize", [shape], attrs, **lists)


def _sample_filter(draw: Draw, mode: str) -> Test:
    if mode == "nearest":
        return {"nearest_mode": draw.pick(tuple(_NEAREST))}
    cubic = {"cubic_coeff_a": draw.pick((-0.75, -0.5)), "exclude_outside": draw.integer(0, 1)}
    return (cubic if mode == "cubic" else {}) | ({"antialias": 1} if draw.opset >= 18 and draw.chance(0.3) else {})


OPERATORS = [
    Operator(
        "Resize",
        resize,
        rounded._replace(flushes=False),  # the nearest element is only moved
        shapes=_shape,
        static=("scales", "sizes"),
        check=_check_region,
        natural={"roi": "float32"},
        data={"*": _image_values, "roi": _region},
        choices={
            "mode": ("nearest", "linear", "cubic"),
            "coordinate_transformation_mode": tuple(TRANSFORMS),
            "nearest_mode": tuple(_NEAREST),
            "keep_aspect_ratio_policy": ("stretch", "not_larger", "not_smaller"),
        },
        sample=_sample,
    )
]
