# @package _global_
# Applies the entries of tuned/ that match the algorithm and the env.
preset: auto
