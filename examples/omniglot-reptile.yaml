# Trains Reptile on 5-way 5-shot Omniglot, for the first 1,000 of the FMRL paper's 20,000
# meta-iterations. It takes about a minute per seed on one core.
# First add the data set:
#   ftml data add omniglot images_background.zip images_evaluation.zip
name: omniglot-reptile
kind: fewshot
data: {dataset: omniglot, ways: 5, shots: 5}
methods:
  - {type: reptile, train_shots: 10, inner_steps: 5, inner_batch: 10, inner_lr: 0.001,
     meta_batch: 5, meta_iterations: 1000, meta_lr: 1.0, meta_lr_final: 0.95}
evaluate: {episodes: 300, steps: 50, batch: 5, transductive: true}
seeds: 2
