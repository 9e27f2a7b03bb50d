algo:
  expectile: 0.7, 0.8, 0.9
  beta: tag(log, interval(0.5, 10))
  lr: tag(log, interval(1e-4, 1e-3))
