# The MAML paper's regression: ten points of a sine wave, then one step of descent. It needs no data.
name: sinusoid
kind: fewshot
data: {sinusoid: {}, shots: 10}
methods: [maml, meta_sgd]
