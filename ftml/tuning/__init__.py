"""Tuning: trials of a method's settings on validation tasks, and then the best on the test tasks.

Trials are proposed in rounds, each from the results of all rounds before it. So they are the same
however many workers run them, and in whatever order those finish. Only `search` imports Optuna.
"""
