"""Few-shot learning with deep networks: the engine behind `kind: fewshot`."""
