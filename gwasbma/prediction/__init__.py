"""Classifiers, cross-validation, allele matching and measures of performance."""
