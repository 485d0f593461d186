# Tests Theorem 3 with its assumptions met. Each new task starts from the state of a random training
# task, has as many examples as a training task, and is scored with the mean iterate.
# It needs the data set `wiki4`, which docs/guarantees.md describes.
name: wiki4-transfer
kind: regret
data: {dataset: wiki4, task_column: task, target_column: label, scale: none, samples_per_task: 16}
loss: logistic
lipschitz: 1
methods: [single_task, fal, fli_last]
evaluate: {test_tasks: 0.2, shots: 16, adapt: mean, state: drawn}
seeds: 16
