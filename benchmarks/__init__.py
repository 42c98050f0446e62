"""The ASV suite, kernel benchmarks and comparisons with other libraries."""
