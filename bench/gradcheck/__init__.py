"""Planted bugs and correct gradients, put to three gradient checkers."""
