"""Minimisers that stay fast under ``vmap``."""
