# Tests Theorem 2. For each task size m, it measures the quadratic growth of the loss, and how far
# the iterate that each `fli` method uses lies from the true optimum.
# It needs the data set `wiki4`, which docs/guarantees.md describes.
name: wiki4-growth
kind: regret
data: {dataset: wiki4, task_column: task, target_column: label, scale: none}
loss: logistic
lipschitz: 1
quadratic_growth: true
methods: [fli_last, fli_average]
seeds: 8
sweep: {data.samples_per_task: [4, 8, 16, 32, 64, 128]}
