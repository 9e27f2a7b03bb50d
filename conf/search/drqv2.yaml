algo:
  lr: tag(log, interval(3e-5, 3e-4))
  noise_std: linear:1:0.1:100000, linear:1:0.1:500000
buffer:
  n_step: 1, 3
