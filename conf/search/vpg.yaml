algo:
  lr: tag(log, interval(1e-3, 3e-2))
  gamma: 0.95, 0.98, 0.99
  gae_lambda: 0.9, 0.95, 0.98
