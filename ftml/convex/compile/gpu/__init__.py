"""The same objects on a GPU, where a small group of threads runs each lane.

`groups` says how the threads work together, `kernel` compiles an object for them, and `launching`
moves the arrays and starts it. They need the package's `cuda` extra.
"""

import numpy as np

# numba-cuda 0.30 cannot be imported without this name, which NumPy 2.5 has removed.
vars(np).setdefault("row_stack", np.vstack)
