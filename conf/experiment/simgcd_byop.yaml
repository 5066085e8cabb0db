# @package _global_
# SimGCD, with BYOP's estimated prior in place of the uniform one.
defaults:
  - simgcd
  - override /prior: estimated
