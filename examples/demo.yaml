# Compares five methods on synthetic tasks whose optima lie close together. It needs no data set.
name: demo
kind: regret
data:
  synthetic: {tasks: 500, features: 50, classes: 4, diameter: 0.2}
  samples_per_task: 16
loss: logistic
methods: [single_task, strawman, fal, fli_last, omniscient]
seeds: 8
