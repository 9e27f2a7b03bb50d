algo:
  lr: tag(log, interval(5e-5, 5e-3))
  gamma: 0.9, 0.98, 0.99, 0.995
  gae_lambda: interval(0.8, 0.99)
  clip: interval(0.1, 0.4)
  entropy_coef: tag(log, interval(1e-6, 3e-2))
  rollout_steps: 128, 512, 2048
  epochs: 4, 10, 20
