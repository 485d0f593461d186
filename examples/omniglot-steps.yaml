# The FMRL paper's full sweep over inner steps, on 20-way 5-shot Omniglot. It takes about five hours
# on one core; omniglot-steps-cpu.yaml is a short version.
# First add the data set:
#   ftml data add omniglot images_background.zip images_evaluation.zip
name: omniglot-steps
kind: fewshot
data: {dataset: omniglot, ways: 20, shots: 5}
methods:
  - {type: reptile, train_shots: 10, inner_batch: 20, inner_lr: 0.0005,
     meta_batch: 5, meta_iterations: 20000, meta_lr: 1.0, meta_lr_final: 0.0}
sweep: {methods.inner_steps: [5, 10, 20, 40]}
evaluate: {episodes: 500, steps: 50, batch: 10, transductive: true,
           every: 1000, validation_episodes: 100}
