"""Fitting a software profile by `least_squares`, with the `cross_validation` that gives its error."""
