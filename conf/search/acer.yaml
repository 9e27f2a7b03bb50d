algo:
  lr: tag(log, interval(1e-4, 5e-3))
  gamma: 0.95, 0.98, 0.99
  replay_ratio: 1, 4, 8
  entropy_coef: tag(log, interval(1e-4, 3e-2))
