"""Replay buffers: the only training images that outlive their task."""
