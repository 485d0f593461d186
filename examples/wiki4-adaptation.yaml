# Held-out accuracy by way of adapting, as published and tuned, beside MAML, auto and no adapting.
name: wiki4-adaptation
kind: regret
data: {dataset: wiki4, task_column: task, target_column: label, scale: none, samples_per_task: 16}
loss: logistic
lipschitz: 1
methods:
  - single_task
  - fal
  - fli_last
  - frozen_omniscient
  - maml
  - {type: maml, label: maml-tuned, inner_lr: {loguniform: [0.01, 100]}, meta_lr: {loguniform: [0.001, 10]}}
  - auto
evaluate: {shots: 16}
tune: {trials: 24}
seeds: 16
sweep:
  evaluate.adapt: [mean, last, regularised]
  methods.step_scale: [1, {loguniform: [0.001, 1000]}]
