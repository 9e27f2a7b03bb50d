algo:
  lr: linear:1e-4:0, linear:3e-4:0, linear:1e-3:0, linear:3e-3:0
  q_lambda: interval(0.3, 0.95)
  epsilon: linear:1:0.02:10%, linear:1:0.05:20%, linear:1:0.2:50%
  epochs: 1, 2, 4
  num_minibatches: 4, 16, 32
