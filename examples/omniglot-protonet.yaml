# Trains a prototypical network on 20-way 1-shot Omniglot, for longer than the default 1,500
# meta-iterations. It takes about two minutes on one core.
# First add the data set:
#   ftml data add omniglot images_background.zip images_evaluation.zip
name: omniglot-protonet
kind: fewshot
data: {dataset: omniglot, ways: 20, shots: 1}
methods:
  - {type: protonet, meta_iterations: 4000}
evaluate: {episodes: 1000}
