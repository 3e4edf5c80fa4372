"""The mistakes that attention kernels make."""

from collections.abc import Iterator

import numpy as np

from opvet.core.case import Case
from opvet.core.operator import Inputs
from opvet.judge.diagnosis.finding import Finding, as_if
from opvet.judge.diagnosis.sample import Node, with_inputs
from opvet.operators.attention import sizes_of


def attention_mistakes(node: Node) -> Iterator[tuple[Case, Inputs, Finding]]:
    case, inputs = node.case, node.inputs
    if case.op != "Attention":
        return
    sizes = sizes_of(case)
    scales = {"1": 1.0, "1/√(head size)": sizes.depth**-0.5, "1/(head size)": 1 / sizes.depth}
    for name, scale in scales.items():
        if scale != case.attrs.get("scale", sizes.depth**-0.5):
            yield *with_inputs(case, inputs, scale=scale), as_if("ignored-attribute", f"scale were {name}")

    q, k, v, *optional = inputs
    assert k is not None
    assert v is not None
    if case.attrs["is_causal"]:
        reaches = {1: "let each query see one key too many"}
        if (surplus := k.shape[-2] - sizes.queries) > 0:
            reaches[surplus] = "were aligned with the last key, not the first"
        for reach, how in reaches.items():
            finding = as_if("shifted", f"the causal mask {how}")
            yield *with_inputs(case, inputs, is_causal=0, right_window_size=reach), finding
    if k.ndim == 4 and 1 < sizes.kv_heads < sizes.heads:
        in_turn = (q, *(x[:, np.arange(sizes.heads) % sizes.kv_heads] for x in (k, v)), *optional)
        how = f"head h used key head h % {sizes.kv_heads}, not h // {sizes.heads // sizes.kv_heads}"
        yield *with_inputs(case, in_turn, kv_num_heads=sizes.heads), as_if("wrong-group", how)
    if k.ndim == 4 and sizes.kv_heads > 1:
        first = (q, *(np.broadcast_to(x[:, :1], x.shape) for x in (k, v)), *optional)
        yield case, first, as_if("wrong-group", "every head used key head 0")
    if any(x is not None for x in optional):
        return
    for keys in sorted({-(-sizes.keys // width) * width for width in (16, 32, 64, 128)} - {sizes.keys}):
        longer = (np.pad(x, [*[(0, 0)] * (x.ndim - 2), (0, keys - sizes.keys), (0, 0)]) for x in (k, v))
        how = f"the {sizes.keys} keys were padded with zeros to {keys}, and not masked"
        yield *with_inputs(case, (q, *longer, *optional)), as_if("extra-terms", how)
