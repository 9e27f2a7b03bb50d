# @package _global_
# The recipe as conf/algo has it, with none of the general defaults.
preset: paper
