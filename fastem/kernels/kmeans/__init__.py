"""K-means kernels: nearest-center search, Lloyd's algorithm, seeding, splits and merges."""
