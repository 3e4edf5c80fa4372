"""Limits on what a suite may ask for. Each is far above real use and is listed in docs/suites.md."""

FILE_BYTES = 64 << 20
NESTING = 48
ALIAS_EXPANSION = 1_000_000  # values that a file may gain through aliases
EXPRESSION_LENGTH = 500
INTEGER_BITS = 128  # in expressions
CASES = 20_000_000
PAIRS = 100_000  # of values, in a `pairwise` matrix
PAIR_TRIES = 300_000  # how often its `where` is asked, for one row
IMPORTED_ENTRIES = 1_000_000  # from one outside file
RANK = 32
TENSOR_BYTES = 1 << 44


def is_shallow(value: object, levels: int = NESTING) -> bool:
    """For values read from JSON, which later code follows by recursion."""
    if not isinstance(value, dict | list):
        return True
    items = value.values() if isinstance(value, dict) else value
    return levels > 0 and all(is_shallow(item, levels - 1) for item in items)
