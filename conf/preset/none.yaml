# @package _global_
# The algorithm's general defaults, from tuned/, and nothing that is particular to the env.
preset: none
