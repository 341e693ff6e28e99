"""Removing individuals' values from text that is written to a shareable output."""

import re

_TRAIT_RANGE = re.compile(r"(?<= values) from \S+ to \S+(?= \(mean )")


def remove_trait_range(coding: str) -> str:
    """Return a `Trait.coding` without the minimum and the maximum, each of which is one sample's value."""
    return _TRAIT_RANGE.sub("", coding)
