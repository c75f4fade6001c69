"""The optional packages that a demo needs."""

import importlib.util


def require(module: str, package: str | None = None) -> None:
    """Say how to install it before any work is done."""
    if importlib.util.find_spec(module) is None:
        package = package or module
        raise ModuleNotFoundError(f"this demo needs {package}: pip install {package}", name=module)
