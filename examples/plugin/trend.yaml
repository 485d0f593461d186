# Compares one of the plug-in's methods with built-in ones, on synthetic tasks whose optima drift.
name: trend
kind: regret
data:
  synthetic: {tasks: 300, features: 20, diameter: 0.1, drift: 0.05}
methods: [trend, fal, strawman]
seeds: 8
