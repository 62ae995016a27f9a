"""The PyTorch entry: `export` captures a module, and `translation` turns its `aten` operations into kernels."""
