"""Resize of the last two axes."""

import numpy as np

from .arithmetic import F32, fma, rounder
from .family import FINE, SINGLE, Family, row, setting


def places(case, old, new, bug):
    mode, index = case.attrs["coordinate_transformation_mode"], np.arange(new)
    if bug == "no-half-pixel" or mode == "asymmetric":
        return index * old / new
    if mode == "align_corners" and bug != "corners-ignored":
        return index * (old - 1) / (new - 1)
    return (index + 0.5) * old / new - 0.5


def cubic(distance, a):
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    return np.where(distance <= 1, near, a * (((distance - 5) * distance + 8) * distance - 4))


def along(case, x, new, lerp, coordinates, bug):
    old, mode = x.shape[-1], case.attrs["mode"]
    place = places(case, old, new, bug)
    if mode == "nearest":
        floors = case.attrs["nearest_mode"] == "floor" or bug == "nearest-floors"
        return x[..., np.clip(np.floor(place) if floors else np.ceil(place - 0.5), 0, old - 1).astype(int)]
    place = place.astype(coordinates)
    base = np.floor(place).astype(int)
    part = (place - base).astype(F32)
    if bug == "8-bit-weights":
        part = np.rint(part * 256) / 256

    def tap(step):
        values = x[..., np.clip(base + step, 0, old - 1)]
        return values * ((base + step >= 0) & (base + step < old)) if bug == "zero-border" else values

    if mode == "cubic":
        a = -0.5 if bug == "cubic-coefficient" else case.attrs["cubic_coeff_a"]
        weights = [cubic(np.abs(part.astype(np.float64) - step), a).astype(F32) for step in range(-1, 3)]
        return sum(tap(step - 1) * weight for step, weight in enumerate(weights))
    return fma(tap(1) - tap(0), part, tap(0)) if lerp else tap(0) * (1 - part) + tap(1) * part


def resize(case, x, *_, lerp=False, stored=False, coordinates=np.float64, bug=""):
    height, width = case.outputs[0].shape[2:]
    rows = rounder(case, stored)(along(case, x, width, lerp, coordinates, bug))
    return along(case, rows.swapaxes(2, 3), height, lerp, coordinates, bug).swapaxes(2, 3)


SIZES = [([1, 3, 16, 16], 32, 32), ([2, 4, 13, 17], 29, 37), ([1, 2, 40, 50], 23, 31), ([1, 8, 7, 9], 25, 19)]
NEAREST = [row("Resize", x, None, None, {"values": [*x[:2], height, width]}) for x, height, width in SIZES]
LINEAR, CUBIC = setting(NEAREST, mode="linear"), setting(NEAREST, mode="cubic")
CORNERS = setting(LINEAR, coordinate_transformation_mode="align_corners")
FLOORED = setting(NEAREST, coordinate_transformation_mode="asymmetric", nearest_mode="floor")

rs = Family("resize", resize, LINEAR + CORNERS)
rs.sound("bilinear", "PyTorch's upsample_bilinear2d", coordinates=F32)
rs.sound("lerp", "XNNPACK's ibilinear", lerp=True, coordinates=F32)
rs.sound("two-passes", "A separable resize through a buffer, as in PyTorch on the CPU", stored=True)
rs.sound("bicubic", "ONNX Runtime's cubic with a table of weights", CUBIC)
rs.sound("nearest", "ONNX Runtime's index tables", NEAREST + FLOORED)
rs.fault("no-half-pixel", "shifted ignored-attribute", "TensorFlow 1's coordinates", LINEAR)
rs.fault("corners-ignored", "shifted ignored-attribute", "align_corners is not read", CORNERS)
rs.fault("zero-border", "border missing-terms", "Reads 0 outside the image", LINEAR[:2] + LINEAR[3:])
rs.fault("8-bit-weights", "approximation shifted", "A texture unit", LINEAR[1:] + CORNERS[1:], SINGLE)
rs.fault("cubic-coefficient", "ignored-attribute approximation", "Pillow's coefficient", CUBIC, FINE)
rs.fault("nearest-floors", "shifted rounding truncation ignored-attribute", "A cast to int", NEAREST)

FAMILIES = [rs]
