"""What the experiments on shared lines have in common."""
