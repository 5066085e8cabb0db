"""The LightningDataModules, from a benchmark or a listing to training batches."""
