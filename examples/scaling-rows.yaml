# Tests how regret scales with m, the number of rows per task. Theorem 1 predicts growth as √m.
name: scaling-rows
kind: regret
data:
  synthetic: {tasks: 5000, features: 20, classes: 4, diameter: 0.4}
methods: [single_task, {type: fal, guess: 0.4, growth: 1}, omniscient]
seeds: 4
sweep: {data.samples_per_task: [4, 8, 16, 32, 64, 128]}
