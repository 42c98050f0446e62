"""The calls that ASV tracks.

A workload is `(run_fastem, run_baseline)`: two calls that return their objective, of which lower is better. The
baseline fits the same model from the same initial parameters in NumPy. It is None for a search.

The gate imports this package with older commits of fastem, so names of fastem that are new must not be used on import.
"""

from functools import partial

from ..datasets import Shape
from . import centroids, columns, elliptical, inference, regression, searches
from .common import Workload

WORKLOADS: dict[str, partial[Workload]] = {
    "assignment": partial(inference.make_assignment_workload, Shape(200_000, 8, 120, center_scale=0)),
    "log-density": partial(inference.make_log_density_workload, Shape(40_000, 32, 32, center_scale=0)),
    "kmeans": partial(centroids.make_kmeans_workload, Shape(100_000, 16, 32, center_scale=0)),
    "gaussian-full": partial(elliptical.make_gaussian_workload, Shape(20_000, 24, 8, center_scale=0), "full"),
    "gaussian-diag": partial(elliptical.make_gaussian_workload, Shape(40_000, 16, 16, center_scale=0), "diag"),
    "kmeans-narrow": partial(centroids.make_kmeans_workload, Shape(500_000, 3, 16, "float32")),
    "kmeans-wide": partial(centroids.make_kmeans_workload, Shape(10_000, 256, 512, "float32", 0)),
    "kmeans-default": partial(searches.make_default_kmeans_workload, Shape(100_000, 4, 50)),
    "kmeans-many": partial(searches.make_default_kmeans_workload, Shape(20_000, 32, 1000, "float32", 0.7)),
    "kmeans-hierarchical": partial(
        searches.make_default_kmeans_workload, Shape(40_000, 64, 1024, "float32", 0.7), algorithm="hierarchical"
    ),
    "kmeans-equal-sizes": partial(centroids.make_equal_sizes_workload, Shape(50_000, 16, 40, center_scale=1)),
    "kmeans-one-column": partial(searches.make_default_kmeans_workload, Shape(200_000, 1, 16)),
    "kmeans-int8": partial(centroids.make_int8_workload, Shape(150_000, 64, 32, "float32")),
    "nearest": partial(inference.make_nearest_workload, Shape(20_000, 128, 1024, "float32", 0), 8),
    "product-quantizer": partial(searches.make_product_quantizer_workload, Shape(20_000, 64, 256, "float32", 0.7), 8),
    "product-quantizer-codes": partial(inference.make_encoding_workload, Shape(50_000, 64, 256, "float32", 0.7), 8),
    "minibatch": partial(centroids.make_minibatch_workload, Shape(500_000, 8, 16)),
    "kmedoids": partial(centroids.make_kmedoids_workload, Shape(2000, 8, 10, center_scale=1)),
    "gaussian-default": partial(searches.make_default_gaussian_workload, Shape(50_000, 4, 6, center_scale=1.5)),
    "kmeans-small": partial(searches.make_default_kmeans_workload, Shape(1000, 4, 6)),
    "gaussian-small": partial(searches.make_default_gaussian_workload, Shape(1000, 4, 4)),
    "select-small": partial(
        searches.make_select_workload, Shape(500, 3, 4), range(1, 8), covariance_type=["full", "diag"]
    ),
    "select-lrt": partial(searches.make_select_workload, Shape(500, 4, 3), criterion="lrt"),
    "bootstrap": partial(searches.make_bootstrap_workload, Shape(1000, 4, 3, center_scale=1.5)),
    "groups-kmeans": partial(searches.make_grouped_workload, Shape(100_000, 4, 5), "KMeans"),
    "groups-bic": partial(searches.make_grouped_workload, Shape(10_000, 3, 3), "GaussianMixture", n=range(1, 6)),
    "gaussian-tied": partial(elliptical.make_tied_workload, Shape(20_000, 32, 16, center_scale=0)),
    "gaussian-VVE": partial(elliptical.make_vve_workload, Shape(20_000, 12, 8, center_scale=1)),
    "gaussian-noise": partial(elliptical.make_noise_workload, Shape(40_000, 8, 8, center_scale=1)),
    "student": partial(elliptical.make_student_workload, Shape(40_000, 8, 8, center_scale=1)),
    "factor-analyzers": partial(elliptical.make_factor_analysis_workload, Shape(10_000, 100, 5, center_scale=0.3), 3),
    "regression-mixture": partial(searches.make_default_regression_workload, Shape(20_000, 4, 3)),
    "regression-gaussian": partial(regression.make_regression_workload, Shape(100_000, 8, 4)),
    "regression-poisson": partial(regression.make_glm_workload, Shape(50_000, 8, 3, center_scale=0.2), "poisson"),
    "regression-binomial": partial(regression.make_glm_workload, Shape(50_000, 8, 3, center_scale=0.2), "binomial"),
    "covariates": partial(regression.make_covariate_workload, Shape(50_000, 20, 4)),
    "variational": partial(elliptical.make_variational_workload, Shape(50_000, 8, 8, center_scale=1)),
    "bernoulli": partial(columns.make_discrete_workload, Shape(50_000, 20, 8), "bernoulli"),
    "binomial": partial(columns.make_discrete_workload, Shape(50_000, 20, 8), "binomial"),
    "poisson": partial(columns.make_discrete_workload, Shape(50_000, 20, 8), "poisson"),
    "categorical": partial(columns.make_discrete_workload, Shape(50_000, 20, 8), "categorical"),
    "mixed": partial(columns.make_mixed_workload, Shape(50_000, 16, 8, center_scale=1)),
    "skewed": partial(columns.make_skewed_workload, Shape(50_000, 8, 6, center_scale=2)),
    "gower": partial(centroids.make_gower_workload, Shape(2000, 8, 10, center_scale=1)),
    "custom": partial(columns.make_custom_family_workload, Shape(50_000, 20, 8)),
    "ridge": partial(regression.make_ridge_workload, Shape(500_000, 40, 1)),
    "quantize": partial(searches.make_quantize_workload, Shape(700 * 700, 3, 20, "float32")),
    "adapt": partial(inference.make_adaptation_workload, Shape(20_000, 39, 128, center_scale=1)),
    "classifier": partial(searches.make_classifier_workload, Shape(5000, 6, 6, center_scale=1.5)),
    "classifier-predict": partial(inference.make_classification_workload, Shape(100_000, 12, 8, center_scale=1.5)),
    "detector": partial(searches.make_detector_workload, Shape(5000, 6, 4, center_scale=1.5)),
    "detector-scores": partial(inference.make_detection_workload, Shape(100_000, 12, 8, center_scale=1.5)),
}
