# Trains a prototypical network on a ResNet-18 pretrained on ImageNet, fine-tuning its last stage.
# It downloads 47 MB of weights, and needs `pip install "./examples/plugin[hub]"`. To avoid both,
# set `weights` to a directory that holds a model.safetensors.
name: pretrained
kind: fewshot
data: {dataset: omniglot, ways: 5, shots: 1}
network: {type: resnet, weights: timm/resnet18.a1_in1k}
methods:
  - {type: protonet, meta_iterations: 30, train_ways: 20, meta_lr: 0.001}
evaluate: {episodes: 100, validation_episodes: 0}
