# Theorem 2: quadratic growth against m, and how far each `fli` target lies from the optimum.
name: wiki4-growth
kind: regret
data: {dataset: wiki4, task_column: task, target_column: label, scale: none}
loss: logistic
lipschitz: 1
quadratic_growth: true
methods: [fli_last, fli_average]
seeds: 8
sweep: {data.samples_per_task: [4, 8, 16, 32, 64, 128]}
