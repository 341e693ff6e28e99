"""From genotypes and traits to Bayes factors, posteriors and loci."""
