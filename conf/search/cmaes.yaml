algo:
  sigma: tag(log, interval(0.05, 3))
  population: 16, 32, 64
