"""Checks a kernel against a PyTorch function. Importing any of these modules imports PyTorch."""
