"""Backbones, heads, SCA's columns, and the subnetwork that one task runs."""
