"""The layers of the standard networks as machine code, for float32 and float64 on a CPU.

Activations are `[learners, row, column, n, channel]`. With the pictures of a batch side by side, a
convolution is a sum of matrix products, one for each pixel and tap, and needs no copy of patches.
"""
