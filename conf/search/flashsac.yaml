algo:
  lr: tag(log, interval(1e-4, 1e-3))
  gamma: 0.95, 0.97, 0.99, 0.995
  entropy_per_dimension: interval(-1, 0)
buffer:
  n_step: 1, 3
