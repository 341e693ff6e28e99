"""The exceptions for invalid input, and imports of optional dependencies."""

from importlib import import_module
from types import ModuleType


class InputError(ValueError):
    """Invalid input. The message names the file, the location, the cause and the remedy.

    A message writes a Python parameter in backticks, as `pcs` or `pcs=10`. The command line prints the
    corresponding option instead.
    """


class TraitError(InputError):
    """One trait cannot be analysed. A scan of three or more skips it, but stops at any other `InputError`."""


def import_extra(module: str, *, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or name the extra that installs it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(
            f"{purpose} needs {module}, which is not installed. "
            f"Install gwasbma with its '{extra}' extra: pip install '.[{extra}]' in the checkout."
        ) from error
