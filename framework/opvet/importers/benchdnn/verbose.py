"""A line of an ONEDNN_VERBOSE log as benchdnn's options and descriptor."""

import re
from typing import NamedTuple

from opvet.core.errors import InvalidCase, require

_DRIVERS = {
    **{name: name for name in ("matmul", "softmax", "eltwise", "reduction", "binary")},
    **{"convolution": "conv", "deconvolution": "deconv", "inner_product": "ip", "pooling": "pool"},
    **{"layer_normalization": "lnorm", "batch_normalization": "bnorm"},
}
_DIRECTIONS = {
    **{"forward_training": "FWD_D", "forward_inference": "FWD_I"},
    **{"backward_data": "BWD_D", "backward_weights": "BWD_W", "backward": "BWD_DW"},
}
_RUNS = re.compile(r"exec(:external)?|create(:(\w*cache_\w+|from_\w+))?")
# Such as src:f32::blocked:abcd::f0, or in older logs diff_dst_f32::blocked:aBcd16b:f0.
_TENSOR = re.compile(r"(diff_?)?([a-z]+\d?)?[:_](\w+):\w*:\w*:(\w*)(?::.*?(?:_mask(\d+))?)?")


class _Tensor(NamedTuple):
    role: str
    dtype: str
    tag: str
    mask: str | None


def words(text: str) -> list[str] | str:
    """`text` follows `onednn_verbose,`. Lines that tell of no primitive's run give no words."""
    fields = [field.strip() for field in text.split(",")]
    start = next((i for i, field in enumerate(fields[:4]) if _RUNS.fullmatch(field)), None)
    if start is None:
        return []
    if "graph" in fields[:start]:
        return "graph"
    require(len(fields) > start + 2, "this line of the log is cut short")
    kind = fields[start + 2].removesuffix("_v2")
    if kind not in _DRIVERS:
        return kind
    # The time comes last, so a line that has it has the whole descriptor.
    require(len(fields) > start + 9, "this line of the log is cut short")
    propagation, described, attributes, details, descriptor = fields[start + 4 : start + 9]
    require(descriptor and descriptor[0] != "-", "this line of the log has no descriptor")
    driver, tensors = _DRIVERS[kind], _tensors(described)
    options = _types_and_tags(driver, tensors)
    if propagation in _DIRECTIONS and driver != "matmul":
        options["dir"] = _DIRECTIONS[propagation]
    if bias := next((each for each in tensors if each.role == "bia"), None):
        options |= {"bia-dt": bias.dtype} | ({"bia-mask": bias.mask} if bias.mask else {})
        options |= {"dir": "BWD_WB"} if propagation == "backward_weights" else {}
    for part in f"{details} {attributes}".replace(";", " ").split():
        name, _, value = part.partition(":")
        options[name] = re.sub(r"^(de)?convolution_direct$", "", value) if value or name == "flags" else "on"
    return [f"--{driver}", *(f"--{name}={value}" for name, value in options.items() if value), descriptor]


def _tensors(text: str) -> list[_Tensor]:
    tensors = []
    for part in text.split():
        if (found := _TENSOR.fullmatch(part)) is None:
            raise InvalidCase(f"'{part[:60]}' does not describe a tensor, as src:f32::blocked:abcd::f0 does")
        if found[3] != "undef":
            tensors.append(_Tensor(found[2] or "diff", found[3], found[4], found[5]))
    return tensors


def _types_and_tags(driver: str, tensors: list[_Tensor]) -> dict[str, str]:
    def first(*roles: str) -> _Tensor:
        if found := [each for role in roles for each in tensors if each.role == role]:
            return found[0]
        raise InvalidCase(f"this line of the log has no tensor {roles[0]}")

    src, dst = first("src", "src0", "data", "dst"), first("dst", "data", "src")
    if driver in ("conv", "deconv", "ip", "matmul"):
        weights = first("wei")
        types = [src.dtype, weights.dtype, dst.dtype]
        stated = ":".join(types if len(set(types)) > 1 else types[:1])
        return {"dt": stated, "stag": src.tag, "wtag": weights.tag, "dtag": dst.tag}
    if driver in ("softmax", "reduction", "binary"):
        sources = [each for each in tensors if each.role.startswith("src")][:2] if driver == "binary" else [src]
        types, tags = [each.dtype for each in sources], [each.tag for each in sources]
        return {"sdt": ":".join(types), "ddt": dst.dtype, "stag": ":".join(tags), "dtag": dst.tag}
    return {"dt": ":".join(dict.fromkeys((src.dtype, dst.dtype))), "tag": f"{src.tag}:{dst.tag}"}
