"""BYOP: "Bootstrap Your Own Prior" (Yang, Wang, Deng and Zhang, CVPR 2023).

The method is a loop of three parts, which need only torch and Lightning:

1. `labeler.py` assigns pseudo-labels by optimal transport, with class sizes that follow a prior.
2. `loss.py` learns from the pseudo-labels, at a temperature that rises for unsure images.
3. `prior.py` estimates the prior from the model's predictions, and hands it to the labeler.

`batches.py` holds the queue and the gathering over ranks that the parts share.
"""
