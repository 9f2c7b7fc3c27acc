"""What the experiments on the hierarchy share."""
