"""Machine code for the CPU, generated through the LLVM that comes with Numba.

`builder` writes and compiles a function, and `matrices` has the loops of a matrix product.
`tracing` records a meta-iteration of a small network, and `program` compiles that record.
"""
