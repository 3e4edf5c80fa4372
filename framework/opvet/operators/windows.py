"""The geometry of sliding windows, shared by convolutions and pools."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from opvet.operators.base import Array, Case, Draw, Shape, require
from opvet.operators.moves import cropped, filled

AUTO_PAD = ("NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID")


class Axis(NamedTuple):
    """Output `o` reads the inputs at `o * stride + tap * dilation - before`, for each of `kernel` taps."""

    size: int
    kernel: int
    stride: int
    dilation: int
    before: int
    after: int
    output: int

    @property
    def extent(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def span(self) -> int:
        """How many padded positions the windows cover."""
        return (self.output - 1) * self.stride + self.extent if self.output else 0

    def positions(self) -> Array:
        """The input position of every tap of every window, as [output, kernel]."""
        return np.arange(self.output)[:, None] * self.stride + np.arange(self.kernel) * self.dilation - self.before


def per_axis(case: Case, name: str, count: int, default: int, least: int) -> Sequence[int]:
    values = case.attrs.get(name)
    if values is None:
        return [default] * count
    require(len(values) == count, f"{name} needs {count} values for this input, not {len(values)}", "attrs", name)
    require(min(values) >= least, f"{name} must be at least {least}, not {values}", "attrs", name)
    return values


def stated_axes(case: Case, sizes: Shape, kernel: Sequence[int]) -> list[Axis]:
    """The axes as the attributes give them, before automatic padding and without the output's size."""
    rank = len(sizes)
    require(rank > 0, "the input needs a batch axis, a channel axis and at least one more", "inputs")
    require(len(kernel) == rank, f"the kernel has {len(kernel)} axes and the input {rank} spatial ones", "inputs")
    require(min(kernel) > 0, f"the kernel {list(kernel)} is empty", "inputs")
    pads = per_axis(case, "pads", 2 * rank, 0, 0)
    is_explicit = case.attrs.get("auto_pad", "NOTSET") == "NOTSET"
    require(is_explicit or not any(pads), "pads cannot go with auto_pad", "attrs", "pads")
    strides, dilations = per_axis(case, "strides", rank, 1, 1), per_axis(case, "dilations", rank, 1, 1)
    rows = zip(sizes, kernel, strides, dilations, pads[:rank], pads[rank:], strict=True)
    return [Axis._make((*row, 0)) for row in rows]


def split_padding(total: int, auto_pad: str) -> tuple[int, int]:
    """ONNX's formulas can give a negative total, yet its pads are never negative. That pads nothing here."""
    less = max(total, 0) // 2
    more = max(total, 0) - less
    return (less, more) if auto_pad == "SAME_UPPER" else (more, less)


def window_axes(case: Case, sizes: Shape, kernel: Sequence[int]) -> list[Axis]:
    auto_pad = case.attrs.get("auto_pad", "NOTSET")
    axes = []
    for axis in stated_axes(case, sizes, kernel):
        if auto_pad.startswith("SAME"):
            output = -(-axis.size // axis.stride)
            before, after = split_padding((output - 1) * axis.stride + axis.extent - axis.size, auto_pad)
            axes.append(axis._replace(before=before, after=after, output=output))
            continue
        padded_size = axis.size + axis.before + axis.after
        room = padded_size - axis.extent
        output = room // axis.stride + 1
        # A window that would start in the trailing padding is dropped.
        if case.attrs.get("ceil_mode") and auto_pad == "NOTSET":
            output = -(-room // axis.stride) + 1
            output -= (output - 1) * axis.stride >= axis.size + axis.before
        require(output > 0, f"a window of {axis.extent} does not fit a padded axis of {padded_size}", "inputs")
        axes.append(axis._replace(output=output))
    return axes


def transposed_axes(case: Case, sizes: Shape, kernel: Shape) -> list[Axis]:
    auto_pad, rank = case.attrs["auto_pad"], len(sizes)
    stated = stated_axes(case, sizes, kernel)
    extras, wanted = per_axis(case, "output_padding", rank, 0, 0), per_axis(case, "output_shape", rank, 0, 1)
    axes = []
    for axis, extra, output in zip(stated, extras, wanted, strict=True):
        message = "output_padding must be less than the stride or the dilation"
        require(extra < max(axis.stride, axis.dilation), message, "attrs", "output_padding")
        full = (axis.size - 1) * axis.stride + axis.extent + extra
        if output or auto_pad.startswith("SAME"):
            output = output or axis.size * axis.stride
            before, after = split_padding(full - output, auto_pad)
            axes.append(axis._replace(before=before, after=after, output=output))
        else:
            require(full > axis.before + axis.after, "the pads leave no output", "attrs", "pads")
            axes.append(axis._replace(output=full - axis.before - axis.after))
    return axes


def padded(x: Array, axes: Sequence[Axis], fill: Any) -> Array:
    """Just the positions that the windows cover along `x`'s last axes. Negative padding crops."""
    margins = [(0, 0)] * (x.ndim - len(axes)) + [(axis.before, axis.span - axis.before - axis.size) for axis in axes]
    return filled(x, margins, fill) if max(map(max, margins)) > 0 else cropped(x, margins)


def windows(x: Array, axes: Sequence[Axis], fill: Any) -> Array:
    """A view shaped [..., *outputs, *kernel]."""
    whole = padded(x, axes, fill)
    steps = list(zip(axes, whole.strides[-len(axes) :], strict=True))
    return np.lib.stride_tricks.as_strided(
        whole,
        (*whole.shape[: -len(axes)], *(axis.output for axis in axes), *(axis.kernel for axis in axes)),
        (*whole.strides[: -len(axes)], *(a.stride * s for a, s in steps), *(a.dilation * s for a, s in steps)),
        writeable=False,
    )


def reduce_windows(x: Array, axes: Sequence[Axis], combine: np.ufunc, fill: Any) -> Array:
    """Combines each window, one axis at a time."""
    x = padded(x, axes, fill)
    for position, axis in enumerate(axes, x.ndim - len(axes)):
        taps = windows(x.swapaxes(position, -1), [axis._replace(size=axis.span, before=0)], fill)
        if axis.kernel > 32:
            combined = combine.reduce(taps, -1)
        else:
            combined = taps[..., 0].copy(order="K")
            for tap in range(1, axis.kernel):
                combine(combined, taps[..., tap], out=combined)
        x = combined.swapaxes(position, -1)
    return x


def sample_window(draw: Draw, *, dilations: bool = True) -> tuple[list[int], list[int], dict[str, Any]]:
    """Spatial sizes, a kernel that fits them, and attributes."""
    rank = draw.pick((1, 2, 2, 3))
    kernel = [draw.integer(1, (7, 5, 3)[rank - 1]) for _ in range(rank)]
    gaps = [draw.pick((1, 1, 2, 3)) if dilations else 1 for _ in range(rank)]
    if draw.chance():
        gaps = [1] * rank
    draw.windows_drawn += 1
    if draw.has_wide_windows:
        kernel, gaps, strides = _wide_window(draw, rank, dilations)
        sizes = [(k - 1) * gap + 1 + draw.integer(0, 3) * s for k, gap, s in zip(kernel, gaps, strides, strict=True)]
    else:
        sizes = [(k - 1) * gap + draw.size(1, (65, 17, 5)[rank - 1]) for k, gap in zip(kernel, gaps, strict=True)]
        strides = [draw.pick((1, 1, 2, 3)) for _ in range(rank)]
    attrs: dict[str, Any] = {"strides": strides}
    if max(gaps) > 1:
        attrs["dilations"] = gaps
    if draw.chance(0.3):
        attrs["auto_pad"] = draw.pick(AUTO_PAD[1:])
        if attrs["auto_pad"] != "VALID":
            # A stride beyond the window can make the padding negative, which ONNX leaves open.
            extents = [(k - 1) * gap + 1 for k, gap in zip(kernel, gaps, strict=True)]
            attrs["strides"] = list(map(min, attrs["strides"], extents))
    else:
        is_unpadded = draw.has_wide_windows and draw.chance()
        attrs["pads"] = [0 if is_unpadded else draw.integer(0, k - 1) for k in kernel * 2]
    return sizes, kernel, attrs


def _wide_window(draw: Draw, rank: int, dilations: bool) -> tuple[list[int], list[int], list[int]]:
    """The kernel, dilations and strides of a patch embedding, a long filter or an atrous layer."""
    if dilations and draw.chance(0.25):
        return [3] * rank, [draw.pick((4, 6, 12))] * rank, [1] * rank
    width = draw.pick(((10, 16, 31, 128, 400), (7, 8, 11, 14, 16, 32), (4, 7))[rank - 1])
    return [width] * rank, [1] * rank, [draw.pick((1, width // 2, width))] * rank
