# Runs the setting of miniwiki.yaml with both the published and tuned step sizes. The methods are
# tuned once for regret, without `evaluate`, and once for accuracy.
name: miniwiki-tuned
kind: regret
data: {dataset: miniwiki, scale: none, samples_per_task: 4}
loss: ova_logistic
domain: {type: ball, radius: 1}
lipschitz: 1
methods:
  - single_task
  - {type: fal, growth: 1.1}
  - {type: fli_last, growth: 1.1}
  - frozen
  - frozen_omniscient
  - maml
  - {type: maml, label: maml-tuned, inner_lr: {loguniform: [0.01, 100]}, meta_lr: {loguniform: [0.001, 10]}}
  - auto
tune: {trials: 24}
seeds: 8
sweep:
  data.samples_per_task: [4, 16, 128]
  evaluate: [null, {shots: null}]
  methods.step_scale: [1, {loguniform: [0.001, 1000]}]
