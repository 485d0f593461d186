# A prototypical network on ImageNet's ResNet-18, whose last stage goes on learning.
# It downloads 47 MB, and needs `pip install "./examples/plugin[hub]"`.
# `weights` may also be a folder with a model.safetensors, which needs neither.
name: pretrained
kind: fewshot
data: {dataset: omniglot, ways: 5, shots: 1}
network: {type: resnet, weights: timm/resnet18.a1_in1k}
methods:
  - {type: protonet, meta_iterations: 30, train_ways: 20, meta_lr: 0.001}
evaluate: {episodes: 100, validation_episodes: 0}
