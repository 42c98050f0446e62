"""K-medoids kernels: dissimilarity matrices and PAM swaps."""
