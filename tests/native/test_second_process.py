"""A second process finds its machine code on disk, whatever its addresses and hash seed."""

import os
import subprocess
import sys
from pathlib import Path

SCRIPT = """
from benchmarks.contenders import with_numlift
from benchmarks.suite import BENCHMARKS
from numlift.engines.native.llvm import loader

compiled, compile = [], loader.object_code
loader.object_code = lambda module: compiled.append(module) or compile(module)
for name in ["logit", "colour", "groups", "garch", "cholesky", "small-solves"]:
    with_numlift.prepare(BENCHMARKS[name], BENCHMARKS[name].inputs(0.01))()
print(len(compiled))
"""


def test_a_second_process_compiles_nothing(tmp_path):
    def compilations(hash_seed):
        settings = {"NUMLIFT_CACHE_DIR": str(tmp_path), "PYTHONHASHSEED": hash_seed}
        command, root = [sys.executable, "-c", SCRIPT], Path(__file__).parents[2]
        return int(subprocess.check_output(command, cwd=root, env=os.environ | settings))

    assert compilations("1") >= 7  # The runtime too.
    assert compilations("2") == 0
