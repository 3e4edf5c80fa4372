"""Cuts a failing case down while it keeps failing in the same way.

Hypothesis does not fit. It shrinks the choices that one of its strategies made, whereas this starts from any case,
such as one imported from a model, and must keep the very values that fail. It also runs one example at a time.
"""
