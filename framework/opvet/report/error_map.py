"""A small picture, in text, of where an output is wrong."""

import bisect

from opvet.core.result import Mismatch

_MARKS = ".-+#"
_UPPER_ENDS = (0.0, 0.1, 0.6)


def error_map_lines(mismatch: Mismatch) -> list[str]:
    """Nothing where a picture would add nothing: one cell, or all cells alike."""
    rows = ["".join(_MARKS[bisect.bisect_left(_UPPER_ENDS, share)] for share in row) for row in mismatch.error_map]
    if len(set("".join(rows))) < 2:
        return []
    return [f"{mismatch.output}{list(mismatch.shape)}, last axis across (. right, - few wrong, + some, # most):", *rows]
