# @package _global_
# UNO, with BYOP's estimated prior and dynamic temperature.
defaults:
  - uno
  - override /prior: estimated
  - override /loss: dynamic
