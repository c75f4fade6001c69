"""The ``numlift`` command."""

from __future__ import annotations

import argparse
import json
import platform
import signal
import sys
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path

import numlift as nl
from numlift.api import engine_choice
from numlift.engines.platforms import native_obstacle
from numlift.errors import UnsupportedError


def main(arguments: Sequence[str] | None = None) -> int:
    parser = _parser()
    options = parser.parse_args(arguments)
    if "run" not in options:
        parser.print_help()
        return 0
    try:
        options.run(options)
    except (OSError, ValueError, UnsupportedError) as error:  # Bad files, settings and platforms.
        print(f"numlift: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("numlift: interrupted", file=sys.stderr)
        return 128 + signal.SIGINT
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="numlift", description="jit, grad, hessian and vmap for plain NumPy code."
    )
    parser.add_argument("--version", action="version", version=f"numlift {nl.__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")

    demo = commands.add_parser("demo", help="fit a mixed logit by maximum likelihood")
    demo.add_argument("example", nargs="?", choices=["logit"], help="the model (default: logit)")
    demo.add_argument(
        "--data",
        type=Path,
        metavar="FILE",
        help="the Swissmetro survey, tab-separated (default: simulated trips)",
    )
    demo.set_defaults(run=_demo)

    info = commands.add_parser("info", help="show versions, the processor and the settings")
    info.set_defaults(run=_info)

    listing = commands.add_parser("coverage", help="list NumPy's names, and which are compiled")
    listing.add_argument("--engine", metavar="E", help="the engine (default: the selected one)")
    listing.add_argument("--json", action="store_true", help="print JSON, for a program to read")
    listing.set_defaults(run=_coverage)

    stored = commands.add_parser("cache", help="show or clear the cache of compiled code")
    stored.add_argument("action", nargs="?", choices=["clear"], help="delete the compiled code")
    stored.set_defaults(run=_cache)
    return parser


def _demo(options: argparse.Namespace) -> None:
    from numlift.examples.demo import run_logit  # SciPy is slow to import.

    run_logit(options.data)


def _info(options: argparse.Namespace) -> None:
    engine = engine_choice.checked(engine_choice.selected(), " in NUMLIFT_ENGINE")
    obstacle = native_obstacle()
    facts = {
        "numlift": nl.__version__,
        "Python": platform.python_version(),
        **{name: metadata.version(name) for name in ("NumPy", "SciPy")},
        "Engine": f"{engine} (installed: {', '.join(nl.engines())})",
        **({"Native": f"cannot run {obstacle}"} if obstacle else _native_facts()),
    }
    for name, value in facts.items():
        print(f"{name:<11}{value}")


def _native_facts() -> dict[str, str]:
    import llvmlite.binding as llvm

    from numlift.engines.native.llvm import cache
    from numlift.engines.native.llvm.target import host_target
    from numlift.engines.native.runtime import get_threads

    target = host_target()
    fused = "with" if target.has_fma else "without"
    return {
        "llvmlite": metadata.version("llvmlite"),
        "LLVM": ".".join(map(str, llvm.llvm_version_info)),
        "Platform": target.triple,
        "Processor": f"{target.cpu}, {target.vector_bits}-bit vectors, {fused} fused multiply-add",
        "Threads": str(get_threads()),
        "Cache": _describe(*cache.usage(), cache.location()),
    }


def _coverage(options: argparse.Namespace) -> None:
    entries = nl.coverage(options.engine)
    if options.json:
        print(json.dumps({name: vars(entry) for name, entry in entries.items()}, indent=2))
        return
    width = max(map(len, entries))
    for name, entry in entries.items():
        status = "compiled" if entry.compiled else "not compiled"
        print(f"{name:<{width}}  {status}{', differentiable' if entry.differentiable else ''}")
    compiled = sum(entry.compiled for entry in entries.values())
    differentiable = sum(entry.differentiable for entry in entries.values())
    print(f"Of {len(entries)} names, {compiled} are compiled and {differentiable} differentiable.")


def _cache(options: argparse.Namespace) -> None:
    from numlift.engines.native.llvm import cache

    if options.action == "clear":
        print(f"Removed {_describe(*cache.clear(), cache.location())}")
    else:
        print(_describe(*cache.usage(), cache.location()))


def _describe(count: int, size: int, folder: Path) -> str:
    entries = "1 entry" if count == 1 else f"{count:,} entries"
    return f"{entries} ({size / 1e6:.2f} MB) in {folder}"
