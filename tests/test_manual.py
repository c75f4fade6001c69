"""Every Python example in the manual runs. Those of one page share their variables."""

import re
import runpy
from pathlib import Path

import pytest

import numlift as nl

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
EXAMPLE = re.compile(r"^```python\n(.*?)^```$", re.DOTALL | re.MULTILINE)


def script_of(page):
    """The page's examples, each on the lines that it has there."""
    text, script = page.read_text(encoding="utf-8"), ""
    for example in EXAMPLE.finditer(text):
        script += "\n" * (text.count("\n", 0, example.start(1)) - script.count("\n")) + example[1]
    return script


def optional_packages(page):
    return re.findall(r"^import (torch|jax|tensorflow|dask\.\w+)", script_of(page), re.MULTILINE)


def name_of(page):
    """With its packages, by which ``conftest`` groups the tests."""
    return "-".join([page.name, *optional_packages(page)])


@pytest.mark.parametrize("page", list(filter(script_of, PAGES)), ids=name_of)
def test_the_examples_run_with_public_names_alone(page, tmp_path, monkeypatch):
    for package in optional_packages(page):
        pytest.importorskip(package)
    script = script_of(page)
    assert set(re.findall(r"\bnl\.(\w+)", script)) <= {*nl.__all__, *nl._LIBRARIES}
    assert set(re.findall(r"\bcore\.(\w+)", script)) <= set(nl.core.__all__)
    assert not re.search(
        r"(from|import) numlift\.(?!errors|core\b|numpy\b|stats\b|examples)", script
    )
    monkeypatch.chdir(tmp_path)
    path = tmp_path / f"{page.stem}.py"  # Capture needs the source in a file.
    path.write_text(script, encoding="utf-8")
    runpy.run_path(str(path), run_name="__main__")


@pytest.mark.parametrize("name", nl.errors.__all__)
def test_each_error_has_a_worked_example(name):
    sections = (ROOT / "docs/errors.md").read_text(encoding="utf-8").split("\n## ")
    (section,) = (text for text in sections if text.startswith(f"{name}\n"))
    assert any(f"errors.{name}" in example for example in EXAMPLE.findall(section))


def test_the_readme_lists_every_page():
    table = (ROOT / "README.md").read_text(encoding="utf-8").partition("## Manual")[2]
    assert sorted(ROOT / link for link in re.findall(r"\((docs/.+?)\)", table)) == PAGES[1:]
