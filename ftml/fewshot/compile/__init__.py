"""Machine code for the CPU, generated through llvmlite, on which Numba is built too.

`builder` writes and compiles a function, and `matmul` has the loops of a matrix product.
`tracing` records a computation in torch as `operations`, after `rewriting` its rarer functions.
`passes` improve that record, `program` runs it, and `iterations` applies all this to meta-training.
"""
