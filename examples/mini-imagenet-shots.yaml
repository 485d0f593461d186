# The FMRL paper's full sweep over training shots, on 5-way 1-shot Mini-ImageNet. It is meant for a
# GPU.
# First add the data set:
#   ftml data add mini-imagenet images.zip train.csv val.csv test.csv
name: mini-imagenet-shots
kind: fewshot
data: {dataset: mini-imagenet, ways: 5, shots: 1}
methods:
  - {type: reptile, inner_steps: 8, inner_batch: 10, inner_lr: 0.001,
     meta_batch: 5, meta_iterations: 20000, meta_lr: 1.0, meta_lr_final: 0.0}
sweep: {methods.train_shots: [5, 10, 15, 20, 25]}
evaluate: {episodes: 2000, steps: 50, batch: 5, transductive: true,
           every: 1000, validation_episodes: 200}
