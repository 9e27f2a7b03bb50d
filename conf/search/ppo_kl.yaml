algo:
  lr: tag(log, interval(1e-4, 5e-3))
  gamma: 0.95, 0.98, 0.99
  target_kl: tag(log, interval(3e-3, 5e-2))
  epochs: 4, 10, 20
