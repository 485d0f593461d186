# Compares the plug-in's deep method with training from scratch, on a built-in network.
name: ridge
kind: fewshot
data: {dataset: omniglot, ways: 5, shots: 1}
network: {type: strided, filters: 32}
methods:
  - {type: ridge, meta_iterations: 200, meta_batch: 2, meta_lr: 0.003, train_queries: 3}
  - {type: scratch, test_steps: 10}
evaluate: {episodes: 100}
