# @package _global_
# The algorithm's own defaults.
preset: none
