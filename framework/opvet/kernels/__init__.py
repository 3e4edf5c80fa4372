"""`@opvet.kernel`: a function and its PyTorch reference, as an operator and as the backend that runs it."""
