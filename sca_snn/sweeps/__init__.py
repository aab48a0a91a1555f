"""Hyperparameter sweeps: planning the runs, launching them, and aggregating their metrics."""
