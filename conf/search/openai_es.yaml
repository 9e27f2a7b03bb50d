algo:
  lr: tag(log, interval(3e-3, 0.2))
  sigma: tag(log, interval(0.01, 0.5))
  population: 32, 64, 128
