algo:
  lr: tag(log, interval(1e-4, 5e-3))
  gamma: 0.98, 0.99, 0.995
  epsilon: linear:1:0.02:10%, linear:1:0.05:20%, linear:1:0.1:50%
  target_every: tag(log, int(interval(30, 2000)))
  batch_size: 256, 512
  sequence_length: 8, 16, 32
buffer:
  n_step: 1, 3, 5
