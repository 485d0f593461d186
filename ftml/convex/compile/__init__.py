"""Compiling plain Python, written for one seed, to run on many. No method needs to know how.

`kernels` is the way in. An object's attributes are placed in flat memory by `layout`, and Numba is
taught to read them by `objects`. `simd` is a number type of several lanes, and `primitives` has the
few functions that need a form of their own. `functions`, `inlining` and `cache` hash the code,
compile it and keep it. `gpu` runs the same objects on a GPU.
"""
