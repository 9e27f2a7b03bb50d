algo:
  lr: tag(log, interval(1e-4, 1e-2))
  gamma: 0.95, 0.98, 0.99
  gae_lambda: 0.9, 0.95, 1.0
  rollout_steps: 5, 16, 64
  entropy_coef: tag(log, interval(1e-5, 3e-2))
