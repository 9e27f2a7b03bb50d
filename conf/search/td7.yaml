algo:
  lr: tag(log, interval(1e-4, 1e-3))
  gamma: 0.95, 0.98, 0.99, 0.995
  target_every: 50, 100, 250
  noise_std: interval(0.05, 0.5)
  batch_size: 128, 256
