"""The training loop that all methods share, with its batches, losses and optimizers."""
