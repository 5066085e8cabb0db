# @package _global_
# ComEx, with BYOP's estimated prior and dynamic temperature.
defaults:
  - comex
  - override /prior: estimated
  - override /loss: dynamic
