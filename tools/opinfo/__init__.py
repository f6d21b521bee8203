"""PyTorch's own table of operators and samples, OpInfo, as a second opinion on the suite."""
