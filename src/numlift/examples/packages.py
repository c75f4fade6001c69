"""The optional packages that a demo needs."""

import importlib.util


def require(module: str, package: str | None = None) -> None:
    """Raise ``ModuleNotFoundError``, with the command to install it, if ``module`` is missing."""
    if importlib.util.find_spec(module) is None:
        package = package or module
        raise ModuleNotFoundError(f"this demo needs {package}: pip install {package}", name=module)
