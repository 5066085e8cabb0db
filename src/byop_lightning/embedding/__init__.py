"""From images to features: pretrained models and the feature cache."""
