"""Minimising a task's total loss, for the regret's comparator and for each step of `ftrl`.

Every answer comes with a certificate, and what no solver can certify is NaN. `objective` states the
problem, and `hindsight` tries the other modules' solvers on it, the cheapest first.
"""
