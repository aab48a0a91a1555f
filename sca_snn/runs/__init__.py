"""Training, evaluating and editing runs, in directories that survive interruption."""
