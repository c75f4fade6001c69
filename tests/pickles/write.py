"""Writes the pickles of a release to an archive beside this file, named after its version.

Run it once for each release, with every optional package, from the root of the repository:

    PYTHONPATH=<the release's src>:tests python -m pickles.write

An archive records what users have on their disks, so it is never written again.
"""

import importlib.util
import sys
import zipfile
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path

import numlift as nl


def import_relative(name):
    """Import a module so that its code objects, and so the pickles, hold a relative path."""
    loader = SourceFileLoader(name, f"tests/{name.replace('.', '/')}.py")
    sys.modules[name] = module = importlib.util.module_from_spec(ModuleSpec(name, loader))
    exec(loader.source_to_code(loader.get_data(loader.path), loader.path), vars(module))
    return module


def main():
    import_relative("pickles.functions")
    members = {}
    samples = import_relative("pickles.samples").SAMPLES
    # Importing a framework can change how other objects pickle, so those samples come last.
    for name, sample in sorted(samples.items(), key=lambda item: bool(item[1].needs)):
        suffix = f".{sys.implementation.cache_tag}" if sample.has_bytecode else ""
        members[f"{name}{suffix}.pickle"] = sample.dumps()
    path = Path(__file__).with_name(f"{nl.__version__}.zip")
    with zipfile.ZipFile(path, "x") as archive:
        for name, data in members.items():
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED, 9)


if __name__ == "__main__":
    main()
