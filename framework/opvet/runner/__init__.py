"""Runs jobs on backends: plugin loading, isolated workers and scheduling."""
