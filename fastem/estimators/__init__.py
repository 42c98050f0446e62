"""The scikit-learn estimators: they validate arguments, call the algorithms and set the fitted attributes."""
