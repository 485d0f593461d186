# Compares every few-shot method on 5-way 1-shot Omniglot. Each gets the same budget, 1,000
# meta-iterations of 250 images. It takes about ten minutes per seed on one core.
# First add the data set:
#   ftml data add omniglot images_background.zip images_evaluation.zip
name: omniglot-methods
kind: fewshot
data: {dataset: omniglot, ways: 5, shots: 1}
network: strided
methods:
  - scratch
  - reptile
  - aruba
  - fmrl
  - {type: fmrl, memory: null, label: fmrl-paper}
  - {type: maml, meta_batch: 25}
  - {type: maml, meta_batch: 25, first_order: true, label: maml-first-order}
  - {type: meta_sgd, meta_batch: 25}
  - {type: anil, meta_batch: 25}
  - {type: protonet, meta_iterations: 1000, train_ways: 125}
  - {type: finetune, train_batch: 250}
evaluate: {episodes: 400, every: 500}
seeds: 2
