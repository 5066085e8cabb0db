# @package _global_
defaults:
  - uno
  - override /prior: graph
  - override /labeler: partition
