"""A run, a sweep or a comparison of runs, as one HTML page that works offline."""
