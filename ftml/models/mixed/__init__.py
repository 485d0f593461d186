"""A mixed model for tables of many small tasks, in NumPy alone.

Each score is a sum of Gaussian parts, whose variances are chosen by marginal likelihood:

    f(x, task) = a(x) β + z(x) b_task + drift_task(time)

`design` gives a and z, `families` links the scores to the target, and `fitting` makes a `Mixed`.
"""

from ftml.models.mixed.fitted import Mixed
from ftml.models.mixed.rows import Columns, Rows

__all__ = ["Columns", "Mixed", "Rows"]
