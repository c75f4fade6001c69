"""``numlift demo mmm`` and ``numlift demo colour``."""

import datetime
import re
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import numlift as nl
from benchmarks.mmm_coverage import coverage, ranks_of_truth
from numlift.cli import main
from numlift.examples.mmm import model
from numlift.examples.mmm.reading import CsvLayout, read_market

GEOS, WEEKS = 2, 40
MONDAYS = [datetime.date(2024, 1, 1) + datetime.timedelta(7 * week) for week in range(16)]
HEADER = "geo,week,outcome,tv,radio"
ROWS = [
    f"{geo},{day},{1000.5 + week},{week % 2},{place}"
    for place, geo in enumerate(["NA", "Zürich"])
    for week, day in enumerate(MONDAYS)
]
TEXT = "\n".join([HEADER, *ROWS]) + "\n"


def read(tmp_path, text, **layout):
    (path := tmp_path / "market.csv").write_bytes(text.encode(layout.get("encoding", "utf-8")))
    return read_market(path, CsvLayout(**layout))


def dated(form):
    return re.sub(r"2024-..-..", lambda day: f"{datetime.date.fromisoformat(day[0]):{form}}", TEXT)


@pytest.mark.parametrize(
    ("text", "layout"),
    [
        (TEXT, {}),
        ("\n".join([HEADER, *np.random.default_rng(0).permutation(ROWS)]), {}),
        ("\ufeff" + TEXT.replace("\n", ",,\r\n") + ",,,,,,\r\n", {}),
        ("Weekly sales\n\n" + TEXT.replace(",", " , ").replace("geo", "GEO"), {}),
        (TEXT.replace(",", ";").replace(".", ","), {"delimiter": ";", "decimal": ","}),
        (TEXT.replace(",", "\t"), {"delimiter": "tab", "encoding": "utf-16"}),
        (re.sub(r",1(0..\.5)", r',"$1,\g<1>0"', TEXT), {"decimal": "."}),
        (
            TEXT.replace("\n", ",note\n").replace("geo,week,outcome", "state,date,sales"),
            {"geo": "state", "week": "date", "outcome": "sales", "spend": ["tv", "radio"]},
        ),
        *((dated(form), {}) for form in ["%m/%d/%y", "%d.%m.%Y", "%d-%b-%y", "%Y%m%d", "%G-W%V"]),
        (TEXT.replace("\n", ",note\n").replace("ü", "u\u0308", 1), {}),
        (dated("%Y-%m-%d 00:00:00"), {}),
    ],
    ids=lambda _: "",
)
def test_a_file_may_be_saved_in_many_ways(tmp_path, text, layout):
    market = read(tmp_path, text, **layout)
    assert (market.geos, market.channels) == (["NA", "Zürich"], ["radio", "tv"])
    assert market.weeks.tolist() == MONDAYS
    assert_array_equal(market.outcome, [1000.5 + np.arange(16)] * 2)
    assert_array_equal(market.spend, [[[0] * 16, [1] * 16], [[0, 1] * 8] * 2])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        (TEXT.replace(",", ";"), "only one column. .* --delimiter"),
        (TEXT.replace("geo", "state"), "no column 'geo' among 'state', .* --geo"),
        (TEXT.replace("radio", "TV"), "more than one column is named 'tv'"),
        (TEXT.replace(ROWS[3] + "\n", ""), "gap: geo 'NA' has no row for week 2024-01-22"),
        (TEXT.replace("01-22", "05-06"), "gap between the weeks 2024-01-15 and 2024-01-29"),
        (TEXT.replace("01-22", "01-23"), "not start on the same weekday"),
        (TEXT + ROWS[1], "line 34 is a duplicate of line 3"),
        (TEXT + "Total,,1,1,1", "line 34: week is ''"),
        (TEXT.replace("\nNA", "\n", 1), "line 2: geo is ''"),
        (TEXT.replace("1002.5", "n/a"), "line 4: outcome is 'n/a', but must be a number"),
        (TEXT.replace("1002.5", "nan"), "line 4: outcome is 'nan'"),
        (TEXT.replace("1002.5", '"1,002"'), "line 4: .* --decimal"),
        (TEXT.replace("1002.5", "1,002"), "line 4 has 6 values for 5 columns"),
        (TEXT.replace("1002.5,0", "1002.5,"), "line 4: tv is '', .* write 0"),
        (TEXT.replace("1002.5,0", "1002.5,-1"), "spend cannot be negative"),
        (TEXT.replace(",10", ",-10"), "mean above zero"),
        (re.sub(r",\d,\d\n", ",0,0\n", TEXT), "all spend is zero"),
        ("\n".join([HEADER, *ROWS[:5]]), "needs 16 weeks"),
    ],
    ids=lambda _: "",
)
def test_a_bad_file_gets_its_cause_named(tmp_path, text, message):
    with pytest.raises(ValueError, match=f"market.csv.*{message}"):
        read(tmp_path, text)


def test_a_point_that_may_group_thousands_is_not_guessed(tmp_path):
    text = TEXT.replace(",", ";").replace(".5;", ";").replace(";10", ";1.0")
    with pytest.raises(ValueError, match=r"line 2: outcome is '1.000', .* --decimal"):
        read(tmp_path, text, delimiter=";")
    assert read(tmp_path, text, delimiter=";", decimal=",").outcome[0, 1] == 1001


def test_zero_spend_has_a_finite_slope():
    media = np.array([[[0.0] * 9 + [2.0]]])

    def total(parameters):
        return model.saturation(media, *parameters).sum()

    nl.check_grads(total, (np.array([[0.5], [1.0], [0.3]]),), order=1)


def test_the_intervals_cover_the_simulated_truth():
    ranks = ranks_of_truth(range(6), GEOS, WEEKS, draws=200)
    for level in (0.5, 0.9):
        assert abs(coverage(ranks, level) - level) < 2.5 * np.sqrt(level * (1 - level) / len(ranks))


def test_the_demo_reports_on_a_file_with_matplotlib(tmp_path, capsys):
    pytest.importorskip("matplotlib.dates")  # Colour leaves a mock for a missing matplotlib.
    market, truth = model.simulate(0, GEOS, WEEKS)
    names = ["$a_$", "b \\frac{", "c", "d", "idle"]
    lines = [",".join(["geo", "week", "$ales$", *names])]
    for geo, week in np.ndindex(GEOS, WEEKS):
        numbers = [geo, week, market.outcome[geo, week], *market.spend[:, geo, week], 0]
        lines.append(",".join(map(str, numbers)))
    (data := tmp_path / "market.csv").write_text("\n".join(lines), encoding="utf-8")
    figure = tmp_path / "figure.svg"
    options = ["--data", str(data), "--outcome", "$ales$", "--figure", str(figure)]
    assert main(["demo", "mmm", *options]) == 0

    output = capsys.readouterr().out
    rows = re.findall(r"^(.*?) +([\d,]+) +[\d.]+ +([\d.]+) to ([\d.]+)$", output, re.MULTILINE)
    assert [row[0] for row in rows] == names[:4] and re.search("idle .* no spend", output)
    cost, low, high = np.array([[float(x.replace(",", "")) for x in row[1:]] for row in rows]).T
    assert_allclose(cost, market.spend.sum((1, 2)), atol=1)
    assert np.sum((low < truth) & (truth < high)) >= 3
    assert all(name in figure.read_text(encoding="utf-8") for name in names[:4])
    assert {path.name for path in tmp_path.iterdir()} == {"market.csv", "figure.svg"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["mmm", "--figure", "absent/a.png"], "cannot write absent/a.png"),
        (["mmm", "--figure", "a.csv"], "must be a file that ends in .png"),
        (["mmm", "--data", "absent.csv"], "cannot read absent.csv"),
        (["mmm", "--data", "mmm.png"], "--encoding"),
        (["mmm", "--geo", "state"], "needs --data"),
        (["--geo", "state"], "an option of `numlift demo mmm` alone"),
        (["mmm"], "interrupted"),
    ],
)
def test_a_failure_with_matplotlib_writes_nothing(tmp_path, monkeypatch, capsys, options, message):
    def interrupt(*args, **options):
        raise KeyboardInterrupt

    pytest.importorskip("matplotlib.dates")  # Colour leaves a mock for a missing matplotlib.
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(nl.stats.Model, "fit", interrupt)
    (earlier := tmp_path / "mmm.png").write_bytes(b"\x89PNG")
    assert main(["demo", *options]) != 0 and message in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == [earlier] and earlier.read_bytes() == b"\x89PNG"


def test_a_missing_package_is_named_before_the_fit(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert main(["demo", "mmm"]) == 1
    assert capsys.readouterr() == (
        "",
        "numlift: this demo needs matplotlib: pip install matplotlib\n",
    )


@pytest.mark.filterwarnings("ignore:.*related API features")
def test_the_colour_demo_undoes_its_cast(tmp_path, capsys):
    pytest.importorskip("colour")
    pixels = np.random.default_rng(0).integers(256, size=(12, 16, 3), dtype=np.uint8)
    pixels[0, :2] = [[0, 0, 0], [128, 128, 128]]  # These have no hue.
    pytest.importorskip("PIL.Image").fromarray(pixels).save(picture := tmp_path / "picture.png")
    with nl.use_engine("numpy"):
        assert main(["demo", "colour", "--data", str(picture)]) == 0
    output = capsys.readouterr().out
    assert float(re.search(r"disagreement +(\S+)", output)[1]) < 1e-9
    assert re.search("Gains found +(.*)", output)[1] == "0.8696  1.0000  1.2500"
