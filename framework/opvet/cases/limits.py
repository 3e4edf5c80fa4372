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
