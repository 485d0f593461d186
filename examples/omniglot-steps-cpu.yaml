# Runs the first 1,000 meta-iterations of omniglot-steps.yaml, in about 15 minutes on one core.
# First add the data set:
#   ftml data add omniglot images_background.zip images_evaluation.zip
name: omniglot-steps-cpu
kind: fewshot
data: {dataset: omniglot, ways: 20, shots: 5}
methods:
  - {type: reptile, train_shots: 10, inner_batch: 20, inner_lr: 0.0005,
     meta_batch: 5, meta_iterations: 1000, meta_lr: 1.0, meta_lr_final: 0.95}
sweep: {methods.inner_steps: [5, 10, 20, 40]}
evaluate: {episodes: 200, steps: 50, batch: 10, transductive: true,
           every: 250, validation_episodes: 10}
