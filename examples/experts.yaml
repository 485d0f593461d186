# Prediction with expert advice, on the simplex. There are 100 experts, but only five of them are
# ever the best in a task, which a meta-learner can exploit.
name: experts
kind: regret
data:
  synthetic: {tasks: 500, features: 100, diameter: 0.05}
  samples_per_task: 64
loss: linear
domain: {type: simplex}
methods: [single_task, {type: fal, guess: 1.8, growth: 1}, omniscient, frozen, frozen_omniscient]
tune: {trials: 24}
seeds: 8
sweep: {methods.step_scale: [1, {loguniform: [0.001, 1000]}]}
