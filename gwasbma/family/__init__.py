"""Identity by descent, linkage and heritability."""
