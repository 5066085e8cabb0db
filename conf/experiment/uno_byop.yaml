# @package _global_
defaults:
  - uno
  - override /prior: estimated
  - override /loss: dynamic
