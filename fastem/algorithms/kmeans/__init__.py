"""K-means algorithms: initialization, local search, Lloyd, mini-batch and online updates, and size limits."""
