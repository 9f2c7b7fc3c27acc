"""What the experiments on costs share."""
