# The FMRL authors' setting for Mini-Wiki, using the archive's own splits.
# First add the data set:
#   ftml data fetch miniwiki
name: miniwiki
kind: regret
data: {dataset: miniwiki, scale: none, samples_per_task: 4}
loss: ova_logistic
domain: {type: ball, radius: 1}
lipschitz: 1
methods:
  - single_task
  - {type: strawman, growth: 1.1}
  - {type: fal, growth: 1.1}
  - {type: fli_last, growth: 1.1}
  - omniscient
  - maml
evaluate: {shots: null}  # as many as a training task has
seeds: 8
sweep: {data.samples_per_task: [4, 8, 16, 32, 64, 128]}
