# @package _global_
# Last among a recipe's defaults. With algo.offline=false, it goes on learning in the env.
algo:
  offline: true
  learning_starts: 0

steps: 100_000 # Updates. The papers take a million, on a million transitions.
