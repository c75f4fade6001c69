"""The ``numlift`` command."""

import os
import re
import subprocess
import sys

import numpy as np
import pytest

import numlift as nl
from benchmarks.workloads import SWISSMETRO_PATH
from numlift.cli import main
from numlift.engines.native.llvm import cache
from numlift.examples import logit


def numbers(output, label):
    (line,) = (line for line in output.splitlines() if line.startswith(f"{label} "))
    return [float(word) for word in line.split()[1:]]


def in_a_fresh_process(*arguments, **environment):
    command = [sys.executable, "-m", "numlift", *arguments]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)


def test_the_demo_recovers_the_true_values(capsys):
    assert main(["demo"]) == 0
    output, progress = capsys.readouterr()
    estimates, errors, *_ = np.transpose([numbers(output, x) for x in logit.Coefficients._fields])
    true = numbers(output, "True")
    assert np.array_equal(true, logit.TRUE_VALUES)
    assert (np.abs(estimates - true) < 3 * errors).all() and (errors < 0.25).all()
    assert "log-likelihood" in progress


@pytest.mark.skipif(not SWISSMETRO_PATH.exists(), reason="the survey is not in ../shared/data")
def test_the_demo_lands_on_the_published_estimates(capsys):
    assert main(["demo", "logit", "--data", str(SWISSMETRO_PATH)]) == 0
    output = capsys.readouterr().out
    estimates = [numbers(output, name)[0] for name in logit.Coefficients._fields]
    assert "6,768 trips" in output
    assert estimates == pytest.approx([-0.4026, 0.1363, -1.2846, -2.2568, 1.654], abs=0.02)
    assert float(re.search(r"Log-likelihood (\S+),", output)[1]) == pytest.approx(-5215.7, abs=1.5)


@pytest.mark.parametrize("name", ["absent.dat", "binary.dat", "."])
def test_an_unreadable_file_is_named(tmp_path, capsys, name):
    (tmp_path / "binary.dat").write_bytes(b"\xff\xfe\x00")
    assert main(["demo", "--data", str(tmp_path / name)]) == 1
    output, error = capsys.readouterr()
    assert not output and error.startswith(f"numlift: cannot read {tmp_path / name}")


def test_info_shows_the_settings():
    finished = in_a_fresh_process("info", NUMLIFT_THREADS="3")
    assert finished.returncode == 0
    assert nl.__version__ in finished.stdout and str(cache.location()) in finished.stdout
    assert numbers(finished.stdout, "Threads") == [3]


def test_a_bad_setting_is_explained_without_a_traceback():
    finished = in_a_fresh_process("info", NUMLIFT_THREADS="all")
    assert finished.returncode == 1
    assert finished.stderr.startswith("numlift: NUMLIFT_THREADS is 'all'")


def test_the_cache_is_shown_and_cleared(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("NUMLIFT_CACHE_DIR", str(tmp_path))
    cache.write(cache.key_of("module"), bytes(500_000))
    assert [main(["cache"]), main(["cache", "clear"]), main(["cache"])] == [0, 0, 0]
    assert capsys.readouterr().out.splitlines() == [
        f"1 entry (0.50 MB) in {tmp_path}",
        f"Removed 1 entry (0.50 MB) in {tmp_path}",
        f"0 entries (0.00 MB) in {tmp_path}",
    ]


def test_no_command_prints_the_help(capsys):
    assert main([]) == 0
    assert "demo" in capsys.readouterr().out
