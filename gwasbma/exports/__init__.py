"""Scans and models in the formats of catalogues and other tools."""
