"""Decides whether outputs are right, and explains those that are not."""
