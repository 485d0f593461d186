# The FMRL paper's main figure, which plots regret against the number of rows per task.
# It needs the data set `wiki4`, which docs/guarantees.md describes.
name: wiki4-regret
kind: regret
data: {dataset: wiki4, task_column: task, target_column: label, scale: none}
loss: logistic
domain: {type: ball, radius: 1}
lipschitz: 1
methods: [single_task, strawman, fal, fli_last, omniscient]
seeds: 32
sweep: {data.samples_per_task: [4, 8, 16, 32, 64, 128]}
