# The regression problem from the MAML paper: fit a sine wave from ten points, in one gradient step.
# It needs no data set.
name: sinusoid
kind: fewshot
data: {sinusoid: {}, shots: 10}
methods: [maml, meta_sgd]
