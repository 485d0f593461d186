# Held-out accuracy by way of adapting: mean iterate, last iterate, biased regularisation, and MAML.
name: wiki4-adaptation
kind: regret
data: {dataset: wiki4, task_column: task, target_column: label, scale: none, samples_per_task: 16}
loss: logistic
lipschitz: 1
methods: [single_task, fal, fli_last, maml]
evaluate: {test_tasks: 0.2, shots: 16}
seeds: 16
sweep: {evaluate.adapt: [mean, last, regularised]}
