"""Fitting algorithms: the EM loop, initialization, and the search for better local optima."""
