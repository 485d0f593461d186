# The paper's figure, regret against rows per task, on the table wiki4.csv.gz.
name: wiki4-regret
kind: regret
data: {dataset: wiki4, task_column: task, target_column: label, scale: none}
loss: logistic
domain: {type: ball, radius: 1}
lipschitz: 1
methods: [single_task, strawman, fal, fli_last, omniscient]
seeds: 32
sweep: {data.samples_per_task: [4, 8, 16, 32, 64, 128]}
