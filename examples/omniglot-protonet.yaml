# A prototypical network on Omniglot, 20-way 1-shot: a longer run than the default 1,500 iterations.
# About four minutes on one core.
#   ftml data add omniglot images_background.zip images_evaluation.zip
name: omniglot-protonet
kind: fewshot
data: {dataset: omniglot, ways: 20, shots: 1}
methods:
  - {type: protonet, meta_iterations: 4000}
evaluate: {episodes: 1000}
