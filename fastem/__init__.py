"""K-means and mixture models by EM, on Numba kernels."""

# Each name loads on first use, so that `fastem --help` does not import Numba and scikit-learn.
lazy from . import compiled, plot
lazy from .algorithms.em import EMResult, LikelihoodDecreaseWarning, em
lazy from .algorithms.schedules import RobbinsMonro
lazy from .classification.classifier import MixtureClassifier
lazy from .classification.outlier_detector import MixtureOutlierDetector
lazy from .data.files import scan
lazy from .distributions.custom import Family
lazy from .estimators.bayesian_gaussian import BayesianGaussianMixture
lazy from .estimators.categorical import CategoricalMixture
lazy from .estimators.counts import BernoulliMixture, BinomialMixture, PoissonMixture
lazy from .estimators.custom import Mixture
lazy from .estimators.factor_analysis import FactorAnalysisMixture
lazy from .estimators.gaussian import GaussianMixture
lazy from .estimators.kmeans import KMeans
lazy from .estimators.kmedoids import KMedoids
lazy from .estimators.minibatch import MiniBatchKMeans
lazy from .estimators.mixed import MixedMixture
lazy from .estimators.product_quantizer import ProductQuantizer
lazy from .estimators.regression import RegressionMixture
lazy from .estimators.ridge import BayesianRidge
lazy from .estimators.student import StudentMixture
lazy from .grouped_fit import fit_groups
lazy from .grouped_fit.fits import GroupFits
lazy from .image import quantize
lazy from .model_selection import select
lazy from .persistence import load, save
lazy from .precompile import warmup
lazy from .resampling import bootstrap
lazy from .resampling.outcomes import compare_outcome

__version__ = "0.3.0.dev0"

__all__ = [
    "BayesianGaussianMixture",
    "BayesianRidge",
    "BernoulliMixture",
    "BinomialMixture",
    "CategoricalMixture",
    "EMResult",
    "FactorAnalysisMixture",
    "Family",
    "GaussianMixture",
    "GroupFits",
    "KMeans",
    "KMedoids",
    "LikelihoodDecreaseWarning",
    "MiniBatchKMeans",
    "MixedMixture",
    "Mixture",
    "MixtureClassifier",
    "MixtureOutlierDetector",
    "PoissonMixture",
    "ProductQuantizer",
    "RegressionMixture",
    "RobbinsMonro",
    "StudentMixture",
    "bootstrap",
    "compare_outcome",
    "compiled",
    "em",
    "fit_groups",
    "load",
    "plot",
    "quantize",
    "save",
    "scan",
    "select",
    "warmup",
]
