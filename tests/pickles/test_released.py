"""The pickles that each release wrote still load, and give the right answers."""

import pickle
import sys
import zipfile
from pathlib import Path

import pytest
from pickles.samples import SAMPLES

ARCHIVES = sorted(Path(__file__).parent.glob("*.zip"))
MEMBERS = [member for archive in ARCHIVES for member in zipfile.Path(archive).iterdir()]


@pytest.mark.parametrize("member", MEMBERS, ids=lambda each: f"{each.parent.stem}-{each.stem}")
def test_it_loads_and_runs(member):
    name, _, python = member.stem.partition(".")
    sample = SAMPLES[name]
    if sample.needs:
        pytest.importorskip(sample.needs)
    if python:
        pytest.importorskip("cloudpickle")
        if python != sys.implementation.cache_tag:
            pytest.skip(f"it holds the bytecode of {python}")
    sample.check(pickle.loads(member.read_bytes()))
