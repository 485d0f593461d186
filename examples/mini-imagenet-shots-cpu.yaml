# A short version of mini-imagenet-shots.yaml, with three sweep points of 300 meta-iterations. It
# takes about 15 minutes on one core, and is far too short to reach the paper's accuracy.
# First add the data set:
#   ftml data add mini-imagenet images.zip train.csv val.csv test.csv
name: mini-imagenet-shots-cpu
kind: fewshot
data: {dataset: mini-imagenet, ways: 5, shots: 1}
methods:
  - {type: reptile, inner_steps: 8, inner_batch: 10, inner_lr: 0.001,
     meta_batch: 5, meta_iterations: 300, meta_lr: 1.0, meta_lr_final: 0.0}
sweep: {methods.train_shots: [5, 15, 25]}
evaluate: {episodes: 200, steps: 50, batch: 5, transductive: true, validation_episodes: 20}
