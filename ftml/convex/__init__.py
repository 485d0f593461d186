"""Online convex meta-learning: the engine behind `kind: regret`."""
