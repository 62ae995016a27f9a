"""The compiler's passes, in the order in which they run.

`fusion`, `pinning`, `formats`, `tiling`, `assignment`, `movement`, `allocation`, `semaphores`.
"""
