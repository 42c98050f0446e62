"""scikit-learn estimators that contain mixtures: a classifier and an outlier detector."""
