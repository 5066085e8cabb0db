# @package _global_
tuned:
  rs: {rotation_epochs: 20}
