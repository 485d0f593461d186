# Trains the plug-in's network with the plug-in's own method and with a built-in one.
name: residual
kind: fewshot
data: {dataset: omniglot, ways: 5, shots: 1}
network: {type: residual, width: 16}
methods:
  - {type: ridge, meta_iterations: 100, meta_batch: 2, meta_lr: 0.003, train_queries: 3}
  - {type: scratch, test_steps: 10}
evaluate: {episodes: 50, validation_episodes: 10}
