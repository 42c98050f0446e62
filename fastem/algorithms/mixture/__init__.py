"""Initialization, search, batch EM and online EM for mixtures."""
