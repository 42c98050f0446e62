"""Matplotlib plots of fitted models. Each function draws on the given axes, or creates a figure."""

from .cluster_profiles import profiles
from .curves import convergence, selection
from .histograms import density
from .images import quantized
from .scatters import clusters, ellipses, pairs

__all__ = ["clusters", "convergence", "density", "ellipses", "pairs", "profiles", "quantized", "selection"]
