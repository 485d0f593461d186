# The paper's methods as published and tuned, beside the frozen baselines and auto, on wiki4.csv.gz.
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
