algo:
  bc_coef: tag(log, interval(0.001, 0.5))
  critic_bc_coef: 0, 0.001, 0.01, 0.1, 0.5
