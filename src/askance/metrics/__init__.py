"""Detection scores and their confidence intervals."""
