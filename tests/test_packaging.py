"""What an installed numlift offers and loads. ``make check-install`` tries real installations."""

import subprocess
import sys
from importlib import metadata, resources

import numlift as nl
from numlift.cli import main


def test_the_command_is_installed():
    (command,) = metadata.entry_points(group="console_scripts", name="numlift")
    assert command.load() is main


def test_the_package_declares_its_types():
    assert (resources.files(nl) / "py.typed").is_file()


def test_every_public_name_exists():
    assert {"jit", "grad", "hessian", "vmap", "rowwise"} <= set(nl.__all__)
    assert [name for name in nl.__all__ if not hasattr(nl, name)] == []


def test_importing_loads_no_optional_or_slow_package():
    script = "import sys, numlift; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "numlift" in loaded
    assert not loaded & {"scipy", "pandas", "tqdm", "jax", "torch", "numba"}
