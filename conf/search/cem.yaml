algo:
  sigma: tag(log, interval(0.05, 3))
  elite_share: 0.1, 0.2, 0.4
  population: 32, 64, 128
