"""What XLA's compiler plans for an H100, on a machine that has none."""
