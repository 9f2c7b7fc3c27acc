"""Matrix products, and the libraries that they are measured against."""
