"""`opvet check`: a kernel against its reference, each in a file of KernelBench's form."""
