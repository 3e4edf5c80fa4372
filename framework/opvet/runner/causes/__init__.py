"""Turns a run's bad results into a few causes."""
