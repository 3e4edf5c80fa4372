"""The verdict on an output that has failed: where it is wrong, and which step would explain that."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from opvet.core.result import Mismatch
from opvet.judge.tally import Comparison, Tally
from opvet.judge.verdict import Verdict
from opvet.judge.wording import MAP_COLUMNS, MAP_ROWS, what_is_wrong
from opvet.numerics.formats import round_to
from opvet.numerics.statistics import as_rows
from opvet.tracing.blame import blamed
from opvet.tracing.device_array import tensor_of
from opvet.tracing.pieces import Piece


def explained(
    piece: Piece, whole: Any, tally: Tally, comparison: Comparison, passes_under: Callable[[str], bool]
) -> Verdict:
    name, box = piece.name, piece.box
    got, share, expected = whole[box], tensor_of(comparison.share), tensor_of(comparison.expected)
    allowed = torch.as_tensor(tensor_of(comparison.allowed), device=got.device).expand(got.shape)
    errors = (got.double() - expected.double()).abs().nan_to_num(float("inf"))
    index = tuple(int(i) for i in torch.unravel_index(errors.masked_fill(share < share.max(), -1).argmax(), got.shape))
    starts = (*(cut.start for cut in box), *[0] * (got.ndim - len(box)))
    number: Any = float if got.is_floating_point() else int
    right = number(expected[index])
    if got.is_floating_point() and not np.isfinite(stored := float(round_to(np.asarray(right), tally.dtype))):
        right = stored
    worst = tuple(start + i for start, i in zip(starts, index, strict=True))
    wrong = share > 1
    error_map = () if box else _error_map(wrong)
    mismatch = Mismatch(
        name, tuple(whole.shape), int(wrong.sum()), worst, number(got[index]), right, float(allowed[index]), error_map
    )
    place = f"[{', '.join(f'{cut.start}:{cut.stop}' for cut in box)}]" * bool(box)
    sentences, tags = [what_is_wrong(mismatch._replace(output=name + place), tally, got.numel())], ()
    if got.is_floating_point() and (found := blamed(piece, got.double(), allowed.double(), passes_under)):
        sentences, tags = [*sentences, found[1]], found[:1]  # type: ignore[assignment]
    return Verdict(False, tally.used, " ".join(sentences), tags, mismatch)


def _error_map(wrong: Any) -> tuple[tuple[float, ...], ...]:
    rows: Any = as_rows(wrong)
    grid = rows[None].float()
    cells = min(grid.shape[1], MAP_ROWS), min(grid.shape[2], MAP_COLUMNS)
    shares = torch.nn.functional.adaptive_avg_pool2d(grid, cells)[0]
    # Rounded up, so that a lone wrong element still shows.
    return tuple(map(tuple, ((shares.double() * 100).ceil() / 100).tolist()))
