algo:
  lr: cosine:3e-4:0, cosine:1e-3:0, cosine:3e-3:0, cosine:1e-2:0
  batch_size: 64, 256
