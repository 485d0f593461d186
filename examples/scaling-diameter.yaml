# Tests how regret scales with D*, the diameter of the optima. Theorem 1 predicts linear growth.
name: scaling-diameter
kind: regret
data:
  synthetic: {tasks: 5000, features: 20, classes: 4}
  samples_per_task: 16
methods: [single_task, {type: fal, guess: 0.01, growth: 1.1}, omniscient]
seeds: 4
sweep: {data.synthetic.diameter: [0.05, 0.1, 0.2, 0.4, 0.8]}
