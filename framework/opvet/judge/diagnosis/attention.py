"""The mistakes that attention kernels make."""

from collections.abc import Iterator

import numpy as np

from opvet.judge.diagnosis.finding import Finding
from opvet.judge.diagnosis.sample import Trial, with_inputs
from opvet.judge.expectation import Expectation
from opvet.numerics.formats import Array
from opvet.operators.attention import sizes_of


def attention_mistakes(expectation: Expectation) -> Iterator[Trial]:
    case, inputs = expectation.case, expectation.inputs
    if case.op != "Attention":
        return
    sizes = sizes_of(case)
    scales = {"1": 1.0, "1/√(head size)": sizes.depth**-0.5, "1/(head size)": 1 / sizes.depth}
    for name, scale in scales.items():
        if scale != case.attrs.get("scale", sizes.depth**-0.5):
            finding = Finding("ignored-attribute", f"The output is as if scale were {name}.")
            yield *with_inputs(case, inputs, scale=scale), finding

    q, k, v, *optional = inputs
    assert k is not None
    assert v is not None
    if case.attrs["is_causal"]:
        reaches = {1: "let each query see one key too many"}
        if (surplus := k.shape[-2] - sizes.queries) > 0:
            reaches[surplus] = "were aligned with the last key, not the first"
        for reach, how in reaches.items():
            finding = Finding("shifted", f"The output is as if the causal mask {how}.")
            yield *with_inputs(case, inputs, is_causal=0, right_window_size=reach), finding
    if k.ndim == 4 and 1 < sizes.kv_heads < sizes.heads:
        in_turn = (q, *(x[:, np.arange(sizes.heads) % sizes.kv_heads] for x in (k, v)), *optional)
        group = sizes.heads // sizes.kv_heads
        sentence = f"The output is as if head h used key head h % {sizes.kv_heads}, not h // {group}."
        yield *with_inputs(case, in_turn, kv_num_heads=sizes.heads), Finding("wrong-group", sentence)
    if any(x is not None for x in optional):
        return

    def resized(x: Array, keys: int) -> Array:
        return np.pad(x[..., :keys, :], [*[(0, 0)] * (x.ndim - 2), (0, max(keys - sizes.keys, 0)), (0, 0)])

    widths = (16, 32, 64, 128)
    rounded = {side * (side * sizes.keys // width) * width for width in widths for side in (1, -1)}
    for keys in sorted(rounded - {0, sizes.keys}):
        finding = (
            Finding(
                "missing-terms", f"The output is as if the last {sizes.keys - keys} of {sizes.keys} keys were left out."
            )
            if keys < sizes.keys
            else Finding(
                "extra-terms",
                f"The output is as if the {sizes.keys} keys were padded with zeros to {keys}, and not masked.",
            )
        )
        yield *with_inputs(case, (q, resized(k, keys), resized(v, keys), *optional)), finding
