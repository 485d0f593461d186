# Theorem 3 with its assumptions met: a drawn state, the mean iterate, and as many shots as rows.
name: wiki4-transfer
kind: regret
data: {dataset: wiki4, task_column: task, target_column: label, scale: none, samples_per_task: 16}
loss: logistic
lipschitz: 1
methods: [single_task, fal, fli_last]
evaluate: {test_tasks: 0.2, shots: 16, adapt: mean, state: drawn}
seeds: 16
