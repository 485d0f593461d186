# Tests Theorem 1 against the adversary from its proof. Every method's regret should be at least the
# lower bound, and that of `fal-known`, which is given the true diameter, at most the upper bound.
name: adversary
kind: regret
data:
  adversary: {tasks: 200, features: 10, diameter: 0.2}
  samples_per_task: 16
methods:
  - {type: fal, guess: 0.2, growth: 1, label: fal-known}
  - fal
  - fli_last
  - strawman
  - single_task
  - omniscient
  - frozen
seeds: 8
