"""Loggers, which copy the metrics to the console, W&B, TensorBoard and curve.png."""
