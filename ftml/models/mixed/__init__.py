"""A generalised additive mixed model for tables of many small tasks, in NumPy alone.

Each row's score is a sum of Gaussian parts, whose variances are chosen by marginal likelihood:

    f(x, task) = a(x) β + z(x) b_task + drift_task(time)

β are the weights that all tasks share, and b are a task's random effects. `design` gives a and z,
and `families` links the scores to the target. Start reading at `fitting`, which makes a `MixedFit`.
"""
