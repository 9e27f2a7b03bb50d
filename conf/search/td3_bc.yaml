algo:
  q_coef: tag(log, interval(0.5, 10))
  lr: tag(log, interval(1e-4, 1e-3))
