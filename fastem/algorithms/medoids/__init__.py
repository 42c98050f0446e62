"""K-medoids: dissimilarities, PAM, and refinement on large inputs."""
