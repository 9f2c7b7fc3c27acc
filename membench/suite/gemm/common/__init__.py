"""What the matrix experiments share."""
