# Compares ways of adapting to a held-out task by their accuracy, with published and tuned step
# sizes. MAML, `auto` and a baseline that never adapts are included for reference.
# It needs the data set `wiki4`, which docs/guarantees.md describes.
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
