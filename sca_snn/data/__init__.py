"""Sources of labeled images, and the task streams made from them."""
