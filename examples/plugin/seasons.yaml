# Uses the plug-in's task generator, loss and method together, and sweeps a setting of the loss.
name: seasons
kind: regret
data:
  synthetic: {type: seasons, tasks: 300, features: 5, period: 60}
  samples_per_task: 24
loss: {type: huber, delta: 0.1}
methods: [trend, fal]
sweep: {loss.delta: [0.1, 1]}
seeds: 8
