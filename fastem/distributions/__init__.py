"""Component distributions: their parameter layouts, statistics, M-steps and sampling."""
