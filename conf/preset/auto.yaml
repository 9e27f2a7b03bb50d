# @package _global_
# The entry of tuned/ that matches the algorithm and the env, or else the general defaults.
preset: auto
