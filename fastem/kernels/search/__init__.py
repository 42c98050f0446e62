"""The search for better local optima of a mixture.

Like the EM loop, it has one implementation, which runs compiled for the many small datasets of `fit_groups` and as
Python otherwise.
"""
