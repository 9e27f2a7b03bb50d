algo:
  cql_coef: tag(log, interval(0.03, 5))
  lr: tag(log, interval(1e-4, 3e-3))
  target_every: tag(log, int(interval(30, 2000)))
