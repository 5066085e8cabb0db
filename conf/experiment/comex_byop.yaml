# @package _global_
defaults:
  - comex
  - override /prior: estimated
  - override /loss: dynamic
