"""The listings in the architecture page are what the compiler prints, and its paths exist."""

import re
import runpy

import pytest
from native.test_plan import AVX2
from test_manual import ROOT, script_of

import numlift as nl
from numlift.engines.native import NativeExecutable

PAGE = ROOT / "docs/architecture.md"
TEXT = PAGE.read_text(encoding="utf-8")
LISTINGS = dict(re.findall(r'^```text title="(\w+)"\n(.*?)\n```$', TEXT, re.DOTALL | re.MULTILINE))


@pytest.fixture(scope="module")
def printed(tmp_path_factory):
    path = tmp_path_factory.mktemp("page") / "architecture.py"
    path.write_text(script_of(PAGE), encoding="utf-8")
    page = runpy.run_path(str(path))
    arguments, derivative = (page["w"], page["x"]), page["explanation"].program
    outline = NativeExecutable(derivative, AVX2).outline(*arguments)
    return {
        "program": str(nl.trace(page["loss"])(*arguments)),
        "derivative": str(derivative),
        **{form: outline.code(form) for form in ("plan", "assembly")},
    }


@pytest.mark.parametrize("name", ["program", "derivative", "plan"])
def test_a_listing_is_current(name, printed):
    assert LISTINGS[name] == printed[name]


def test_one_loop_of_the_machine_code_has_the_listed_instructions(printed):
    """The registers and the order are LLVM's to choose, and so is the form of a fused multiply."""

    def mnemonics(text):
        return sorted(
            re.findall(r"^\s*(prefetch|vmulpd|vfmadd|vdiv|vadd|call)", text, re.MULTILINE)
        )

    blocks = re.split(r"^\.LBB\w+:", printed["assembly"], flags=re.MULTILINE)
    assert mnemonics(LISTINGS["assembly"]) in map(mnemonics, blocks)


def test_each_file_and_folder_that_it_names_exists():
    paths = [
        x.as_posix() for folder in ("src", "tests", "tools") for x in (ROOT / folder).rglob("*")
    ]
    named = set(re.findall(r"`([\w/]+\.py|[\w/]+\.txt|\w[\w/]*(?=/`))/?`", TEXT))
    assert len(named) > 50
    assert [
        name
        for name in named - {"tests", "tools"}
        if not any(x.endswith(f"/{name}") for x in paths)
    ] == []


def test_it_has_one_row_for_each_folder():
    table = TEXT.partition("\n## The source")[2].partition("\n### ")[0]
    cells = " ".join(re.findall(r"^\| (.+?) \|", table, re.MULTILINE))
    folders = (path.parent.name for path in ROOT.glob("src/numlift/*/__init__.py"))
    assert sorted(re.findall(r"`(\w+)/`", cells)) == sorted(folders)
