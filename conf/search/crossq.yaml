algo:
  lr: tag(log, interval(1e-4, 3e-3))
  gamma: 0.95, 0.98, 0.99, 0.995
  actor_every: 1, 2, 3
