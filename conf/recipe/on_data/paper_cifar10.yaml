# @package _global_
# From the authors' CIFAR-10 scripts.
tuned:
  rs: {consistency: 5, ramp_epochs: 50}
  rs_plus:
    epochs: 200
    batch_size: ${batch_size}
    consistency: 5
    ramp_epochs: 50
  ncl: {easy_negatives: 50}
