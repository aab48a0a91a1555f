"""Analysis of a trained learner: expansion, reuse and energy."""
