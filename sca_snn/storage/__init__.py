"""The files of a saved model or run, independent of the method."""
