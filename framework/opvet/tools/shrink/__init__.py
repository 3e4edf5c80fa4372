"""Cuts a failing case down while it keeps failing in the same way."""
