"""The camera audit: how often attacks fool a detector, and how well each monitor notices."""
