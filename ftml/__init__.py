"""Meta-learning experiments built on Follow-the-Meta-Regularized-Leader."""
