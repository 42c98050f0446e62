"""Cluster descriptions: per-cluster statistics, the `Summary` built from them, and its text and HTML output."""
