algo:
  lr: tag(log, interval(1e-4, 5e-3))
  gamma: 0.95, 0.98, 0.99
  options: 2, 4, 8
  deliberation_cost: tag(log, interval(1e-3, 0.3))
