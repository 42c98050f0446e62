"""Tools that build and check wheels with precompiled kernels. They are not installed."""
