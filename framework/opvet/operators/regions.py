"""Regions of an image, as detectors pool and select them."""

import itertools
import math
from collections.abc import Sequence
from functools import partial, reduce
from operator import add
from typing import Any

import numpy as np

from opvet.core.data import integers
from opvet.numerics.allowance import exact, one_step
from opvet.numerics.expected import PEAK_NOISE, Expected, either, unspecified
from opvet.numerics.formats import FLOAT32, FLOAT64, INT64, DType, float_format, value_range
from opvet.numerics.precision import arithmetic, computing_with, widen
from opvet.numerics.rerun import PLAIN, evaluating
from opvet.numerics.tiles import TILE_ELEMENTS, boxes
from opvet.numerics.traced import held_beside, plain
from opvet.operators.base import Array, Case, Draw, Operator, Shape, Tensor, Test, Tiles, require
from opvet.operators.common import generator_for, require_shape, storage_unit
from opvet.operators.moves import has_attribute, require_one_value, require_rank
from opvet.operators.warping import corners, for_coordinates

# A bin is sampled once for each pixel that it covers, so a wild region would take any amount of memory.
_MOST_SAMPLES = 1 << 24
_SHIFTS = {"half_pixel": 0.5, "output_half_pixel": 0.0}


def _start_and_bin(case: Case, roi: Array) -> tuple[Array, Array]:
    """Each along y and x, in the arithmetic of `roi`."""
    shift = _SHIFTS[case.attrs.get("coordinate_transformation_mode", "output_half_pixel")]
    start, end = roi.reshape(2, 2)[:, ::-1] * case.attrs["spatial_scale"] - shift
    extent = end - start if shift else np.maximum(end - start, 1)
    return start, extent / np.array(case.outputs[0].shape[2:], np.int16)


def _sample_counts(case: Case, roi: Array) -> list[tuple[int, ...]]:
    """The points in a bin along y and x, and then the other counts to which a kernel's rounding may lead."""
    if ratio := case.attrs["sampling_ratio"]:
        return [(ratio, ratio)]
    bins, rounded = (_start_and_bin(case, roi.astype(dtype))[1] for dtype in (FLOAT64, FLOAT32))
    doubt = (bins % 1 != 0) * 4 * float_format(FLOAT32).unit * (np.abs(roi).max() * case.attrs["spatial_scale"] + 1)
    counts = np.ceil(np.nan_to_num([bins, rounded, bins - doubt, bins + doubt], posinf=0)).clip(0, _MOST_SAMPLES)
    return list(itertools.product(*(dict.fromkeys(map(int, each)) for each in counts.T)))


def roi_align(case: Case, x: Array, rois: Array, images: Array) -> Tiles:
    bins = math.prod(case.outputs[0].shape[2:])
    for index, (roi, image) in enumerate(zip(widen(rois), images, strict=True)):
        counts = _sample_counts(case, roi)
        samples = bins * math.prod(counts[0])
        require(samples <= _MOST_SAMPLES, f"region {index} takes over {_MOST_SAMPLES:,} samples", "inputs", "rois")
        window = _around(case, roi, x.shape[2:])
        for (channels,) in boxes(x.shape[1:2], 4 * TILE_ELEMENTS // max(samples, 1)):
            planes = widen(x[image, channels, *window])[None]
            yield (slice(index, index + 1), channels), partial(_aligned, case, counts, window, planes, roi)


def _around(case: Case, roi: Array, sizes: Shape) -> list[slice]:
    """The part of the image that a region can reach."""
    start, bins = _start_and_bin(case, roi)
    ends = np.nan_to_num(np.sort([start, start + bins * case.outputs[0].shape[2:]], 0))
    spans = zip(ends.T, sizes, strict=True)
    return [slice(int(np.clip(low - 2, 0, size - 1)), int(np.clip(high + 3, 1, size))) for (low, high), size in spans]


def _aligned(case: Case, counts: Sequence[Shape], window: Sequence[slice], planes: Array, roi: Array) -> Expected:
    """In `max` mode, ONNX's node test takes the largest of an interpolation's four terms, and its text their sum."""
    is_max = case.attrs["mode"] == "max"
    result = Expected(_pooled(case, counts[0], window, planes, roi, np.maximum if is_max else add))
    others = list(itertools.product(counts, (np.maximum, add) if is_max else (add,)))[1:]
    with evaluating(PLAIN), computing_with(arithmetic().untracked):
        result = either(result, *(_pooled(case, n, window, plain(planes), plain(roi), how) for n, how in others))
    if others:
        # The reruns follow the first reading only, so the others get the most that their steps could err.
        reach = np.abs(plain(roi)).max() * case.attrs["spatial_scale"] + 1
        size = np.abs(np.nan_to_num(plain(planes), posinf=0, neginf=0)).max((2, 3), keepdims=True)
        result = result.loosened(size * (PEAK_NOISE * reach * arithmetic().unit + 2 * storage_unit()))
    return unspecified(result, np.isnan(result.value) | ~np.isfinite(plain(roi)).all())


def _pooled(case: Case, counts: Shape, window: Sequence[slice], planes: Array, roi: Array, combine: Any) -> Array:
    (height, width), points, is_inside = case.outputs[0].shape[2:], [], []
    if not math.prod(counts):
        return np.zeros((*planes.shape[:2], height, width), planes.dtype)
    with for_coordinates():
        start, bins = _start_and_bin(case, roi)
        for axis, size in enumerate(case.input(0).shape[2:]):
            first, step, count = start[axis : axis + 1], bins[axis : axis + 1], counts[axis]
            edges = first + step * np.arange((height, width)[axis])
            places = (edges[:, None] + step * (2 * np.arange(count) + 1) / (2 * count)).ravel()
            # Up to a pixel outside, the edge's value holds.
            is_inside.append((places >= -1) & (places <= size))
            # A kernel may count from the image's middle or its far edge.
            points.append(plain(held_beside(places + 0.0, size)).clip(0, size - 1) - window[axis].start)
    terms = corners(planes, [each.reshape(1, -1) for each in np.meshgrid(*points, indexing="ij")])
    samples = np.where(np.outer(*is_inside).ravel(), reduce(combine, terms), 0)
    samples = samples.reshape(*planes.shape[:2], height, counts[0], width, counts[1])
    return samples.max((3, 5)) if case.attrs["mode"] == "max" else samples.sum((3, 5)) / math.prod(counts)


def _require_regions(case: Case, x: Tensor, rois: Tensor, width: int, pooled: Sequence[int]) -> Shape:
    require_rank(x, 4, 4)
    require_rank(rois, 2, 2)
    require_shape(rois, (rois.shape[0], width))
    require(x.shape[0] * x.shape[2] * x.shape[3], "there is no image to pool", "inputs", "X")
    require(len(pooled) == 2 and 0 < min(pooled) <= max(pooled) < 2**15, f"cannot pool to {list(pooled)}", "attrs")
    require(case.attrs["spatial_scale"] > 0, "spatial_scale must be positive", "attrs", "spatial_scale")
    return (rois.shape[0], x.shape[1], *pooled)


def _align_shape(case: Case, x: Tensor, rois: Tensor, images: Tensor) -> Shape:
    shape = _require_regions(case, x, rois, 4, (case.attrs["output_height"], case.attrs["output_width"]))
    require_shape(images, shape[:1])
    require(case.attrs["sampling_ratio"] >= 0, "sampling_ratio cannot be negative", "attrs", "sampling_ratio")
    return shape


def _check_images(case: Case, x: Array | None, rois: Array | None, images: Array | None = None) -> None:
    if case.op == "MaxRoiPool" and rois is not None:
        require(np.isfinite(rois).all(), "rois must be finite", "inputs", "rois")
        images = rois[:, 0]
    count = case.input(0).shape[0]
    is_inside = images is None or ((images >= 0) & (images < count)).all()
    require(is_inside, f"a region's image must lie between 0 and {count - 1}", "inputs")


def _regions_data(case: Case, rois: Tensor) -> Array:
    """Boxes of every size, some of which overhang the image."""
    generator, (batch, _, height, width) = generator_for(case), case.input(0).shape
    ends = np.sort(generator.uniform(-0.15, 1.15, (rois.shape[0], 2, 2)), 1) * (width, height)
    corners = np.clip(ends.reshape(-1, 4) / case.attrs["spatial_scale"], *value_range(rois.dtype))
    return corners if rois.shape[1] == 4 else np.column_stack((generator.integers(0, batch, len(corners)), corners))


def _sample_image(draw: Draw) -> list[int]:
    return [draw.size(1, 3), draw.size(1, 9), draw.size(1, 17), draw.size(1, 17)]


def _sample_align(draw: Draw) -> Test:
    count, attrs = draw.size(1, 4), {"output_height": draw.size(1, 7), "output_width": draw.size(1, 7)}
    choices: Test = {"mode": ("avg", "avg", "max"), "sampling_ratio": (0, 0, 1, 2), "spatial_scale": (1.0, 0.25, 0.3)}
    if has_attribute(draw, "RoiAlign", "coordinate_transformation_mode"):
        choices["coordinate_transformation_mode"] = tuple(_SHIFTS)
    attrs |= {name: draw.pick(values) for name, values in choices.items()}
    return {"inputs": [_sample_image(draw), [count, 4], [count]], "attrs": attrs}


def _bin_edges(case: Case, roi: Array, axis: int, dtype: DType) -> tuple[tuple[int, int], ...]:
    """As in Fast R-CNN: the corners round to whole pixels and are both included, and the bins round outward."""
    count, size = case.attrs["pooled_shape"][axis], case.input(0).shape[2 + axis]
    scaled = (roi[2 - axis :: 2].astype(dtype) * case.attrs["spatial_scale"]).astype(FLOAT64)
    first, last = np.trunc(scaled + np.copysign(0.5, scaled))
    steps, extent = np.arange(count + 1, dtype=dtype), dtype.type(max(last - first + 1, 1))
    edges = steps * extent / count if dtype == FLOAT64 else steps * (extent / count)
    starts, ends = ((first + each).clip(0, size).astype(int) for each in (np.floor(edges[:-1]), np.ceil(edges[1:])))
    return tuple(zip(starts, ends, strict=True))


def max_roi_pool(case: Case, x: Array, rois: Array) -> Tiles:
    for index, roi in enumerate(widen(rois)):
        # Kernels find the bins in float32, where a whole number of pixels may come out just over.
        rows, columns = (dict.fromkeys(_bin_edges(case, roi, axis, t) for t in (FLOAT64, FLOAT32)) for axis in (0, 1))
        result = either(*(_maxima(x[int(roi[0])], *bins) for bins in itertools.product(rows, columns)))
        yield (slice(index, index + 1),), unspecified(result, np.isnan(result.value))


def _maxima(image: Array, rows: Sequence[tuple[int, int]], columns: Sequence[tuple[int, int]]) -> Array:
    """An empty bin gives 0."""
    y = np.zeros((1, len(image), len(rows), len(columns)), arithmetic().work)
    for (i, (top, bottom)), (j, (left, right)) in itertools.product(enumerate(rows), enumerate(columns)):
        if top < bottom and left < right:
            y[0, :, i, j] = widen(image[:, top:bottom, left:right]).max((1, 2))
    return y


def _sample_pool(draw: Draw) -> Test:
    attrs = {"pooled_shape": [draw.size(1, 7), draw.size(1, 7)], "spatial_scale": draw.pick((1.0, 0.25, 0.3))}
    # A region names its image in a float, which may have 16 bits, so the images are always few.
    image = [draw.integer(1, 3), *_sample_image(draw)[1:]]
    return {"inputs": [image, [draw.size(1, 5), 5]], "attrs": attrs}


def _selected(case: Case, given: Sequence[Array | None], dtype: DType, passes: np.ufunc) -> list[tuple[int, ...]]:
    """Overlaps are worked out in `dtype`. Of equal scores, the first box comes first."""
    places, scores, *limits = (*given, None, None, None)[:5]
    assert places is not None
    assert scores is not None
    most, overlap, least = (x if x is None else x.item() for x in limits)
    a, b = np.moveaxis(places.astype(dtype).reshape(*places.shape[:2], 2, 2), 2, 0)
    low, high = (a - b / 2, a + b / 2) if case.attrs["center_point_box"] else (np.minimum(a, b), np.maximum(a, b))
    areas, found = (high - low).prod(-1), list[tuple[int, ...]]()
    for n, kind in np.ndindex(scores.shape[:2]):
        left = np.argsort(-scores[n, kind].astype(FLOAT64), kind="stable")
        left = left if least is None else left[passes(scores[n, kind, left], least)]
        for _ in range(min(most or 0, len(left))):
            if not len(left):
                break
            best, left = left[0], left[1:]
            found.append((n, kind, best))
            sides = np.minimum(high[n, left], high[n, best]) - np.maximum(low[n, left], low[n, best])
            shared = sides.clip(0).prod(-1)
            left = left[~((shared / (areas[n, left] + areas[n, best] - shared)).astype(FLOAT32) > (overlap or 0))]
    return found


def non_max_suppression(case: Case, *given: Array | None) -> Array:
    return np.array(_selected(case, given, FLOAT64, np.greater), INT64).reshape(-1, 3)


def _selection_shape(case: Case, places: Array, scores: Array, *limits: Array | None) -> Shape:
    for position in (0, 1):
        require_rank(case.input(position), 3, 3)
    require_shape(case.input(0), (*places.shape[:2], 4))
    require_shape(case.input(1), (len(places), scores.shape[1], places.shape[1]))
    for tensor in filter(None, case.inputs[2:]):
        require_one_value(tensor, tensor.name)
    overlap = limits[1] if len(limits) > 1 else None
    require(overlap is None or 0 <= overlap.item() <= 1, "iou_threshold lies between 0 and 1", "inputs")
    require(np.isfinite(places).all() and not np.isnan(scores).any(), "ONNX ranks no NaN or infinite box", "inputs")
    # A second right answer may have another shape, which a case cannot.
    with np.errstate(all="ignore"):
        select = partial(_selected, case, (places, scores, *limits))
        found = select(FLOAT64, np.greater)
        message = "ONNX's text keeps a score that equals score_threshold, and its reference drops it; move either"
        require(found == select(FLOAT64, np.greater_equal), message, "inputs", "score_threshold")
        message = "an overlap is so near iou_threshold that rounding decides; move either"
        require(found == select(FLOAT32, np.greater), message, "inputs", "iou_threshold")
    return len(found), 3


def _sample_selection(draw: Draw) -> Test:
    batch, kinds, count = draw.size(1, 2), draw.size(1, 3), draw.size(1, 33)
    generator = np.random.default_rng(draw.integer(0, 2**32))
    places, scores = generator.integers(1, 16, (batch, count, 4)), generator.permutation(batch * kinds * count) / 256
    values = [places, scores.reshape(batch, kinds, count), draw.size(1, 17), draw.pick((0.0, 0.3125, 0.5))]
    values += [scores.max() / 2 - 2**-10] * draw.chance()
    inputs = [{"values": np.asarray(each).tolist()} for each in values]
    return {"inputs": inputs, "attrs": {"center_point_box": draw.integer(0, 1)}, "dtype": "float32"}


OPERATORS = [
    Operator(
        "RoiAlign",
        roi_align,
        shapes=_align_shape,
        check=_check_images,
        data={"rois": _regions_data, "batch_indices": lambda case, tensor: integers(0, case.input(0).shape[0] - 1)},
        choices={"mode": ("avg", "max"), "coordinate_transformation_mode": tuple(_SHIFTS)},
        since=10,
        sample=_sample_align,
    ),
    Operator(
        "MaxRoiPool",
        max_roi_pool,
        one_step,
        shapes=lambda case, x, rois: _require_regions(case, x, rois, 5, case.attrs["pooled_shape"]),
        check=_check_images,
        data={"rois": _regions_data},
        sample=_sample_pool,
    ),
    Operator(
        "NonMaxSuppression",
        non_max_suppression,
        exact,
        shapes=_selection_shape,
        static=("boxes", "scores", "max_output_boxes_per_class", "iou_threshold", "score_threshold"),
        choices={"center_point_box": (0, 1)},
        since=10,
        sample=_sample_selection,
    ),
]
