# Predicts a new patient's clinical score from five voice recordings. docs/tutorial.md shows how to
# add the data set.
name: parkinsons
kind: regret
data:
  dataset: patients
  task_column: "subject#"
  target_column: total_UPDRS
  drop_columns: [motor_UPDRS]
loss: squared
methods: [auto, pooled]
evaluate: {test_tasks: 0.2, shots: 5}
seeds: 4
