# @package _global_
# Applies the entries of tuned/ that are tuned for return per second.
preset: fast
