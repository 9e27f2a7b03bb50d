algo:
  gamma: 0.97, 0.99, 0.995
  target_kl: tag(log, interval(3e-3, 3e-2))
  entropy_coef: tag(log, interval(1e-4, 2e-2))
