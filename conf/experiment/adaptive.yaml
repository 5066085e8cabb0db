# @package _global_
# ClassDiscovery finds the clusters in the backbone's features, and UNO's heads learn them.
defaults:
  - uno
  - override /prior: graph
  - override /labeler: partition
