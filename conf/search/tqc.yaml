algo:
  lr: tag(log, interval(1e-4, 3e-3))
  gamma: 0.95, 0.98, 0.99, 0.995
  tau: tag(log, interval(0.002, 0.05))
  dropped_quantiles: 0, 1, 2, 5
  batch_size: 128, 256
