# Every method on Omniglot, 5-way 1-shot, at one budget: 1,000 meta-iterations of 250 pictures.
# About six minutes a seed on one core.
#   ftml data add omniglot images_background.zip images_evaluation.zip
name: omniglot-methods
kind: fewshot
data: {dataset: omniglot, ways: 5, shots: 1}
methods:
  - scratch
  - reptile
  - aruba
  - fmrl
  - {type: fmrl, memory: 5, label: fmrl-forgetting}
  - {type: maml, meta_batch: 25}
  - {type: maml, meta_batch: 25, first_order: true, label: maml-first-order}
evaluate: {episodes: 400, every: 500}
seeds: 2
