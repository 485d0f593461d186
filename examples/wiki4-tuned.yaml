# Compares the FMRL paper's methods, with published and tuned step sizes, against `auto` and the
# baselines that never adapt.
# It needs the data set `wiki4`, which docs/guarantees.md describes.
name: wiki4-tuned
kind: regret
data: {dataset: wiki4, task_column: task, target_column: label, scale: none}
loss: logistic
domain: {type: ball, radius: 1}
lipschitz: 1
methods: [single_task, strawman, fal, fli_last, omniscient, frozen, frozen_omniscient, auto]
tune: {trials: 24}
seeds: 32
sweep:
  data.samples_per_task: [4, 8, 16, 32, 64, 128]
  methods.step_scale: [1, {loguniform: [0.001, 100]}]
