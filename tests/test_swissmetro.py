"""The Swissmetro survey: reading it, and reproducing Biogeme's published results."""

import numpy as np
import pytest

import numlift as nl
from benchmarks.workloads import SWISSMETRO_PATH
from numlift.errors import EstimationWarning
from numlift.examples import logit
from numlift.examples.demo import run_logit
from numlift.examples.swissmetro import read_trips

RECORD = {
    "ID": 1,
    "PURPOSE": 1,
    "CHOICE": 2,
    "GA": 0,
    "SP": 1,
    "TRAIN_AV": 1,
    "SM_AV": 1,
    "CAR_AV": 1,
    "TRAIN_TT": 100,
    "SM_TT": 50,
    "CAR_TT": 75,
    "TRAIN_CO": 25,
    "SM_CO": 150,
    "CAR_CO": 200,
}
HEADER = "\t".join(RECORD)


def line(**changes):
    return "\t".join(map(str, (RECORD | changes).values()))


def read(tmp_path, *lines, **options):
    path = tmp_path / "survey.dat"
    path.write_text("\n".join(lines), **options)
    return read_trips(path)


def test_trips_are_filtered_and_scaled(tmp_path):
    dropped = [line(PURPOSE=2), line(CHOICE=0)]
    trips = read(tmp_path, HEADER, line(CHOICE=3), *dropped, line(PURPOSE=3, GA=1, SP=0))
    assert trips.time.tolist() == [[1, 0.5, 0.75]] * 2
    assert trips.cost.tolist() == [[0.25, 1.5, 2], [0, 0, 2]]
    assert trips.available.tolist() == [[1, 1, 1], [0, 1, 0]]
    assert trips.chosen.tolist() == [[0, 0, 1], [0, 1, 0]]


@pytest.mark.parametrize("delimiter", "\t,;")
def test_a_file_saved_by_a_spreadsheet_is_read(tmp_path, delimiter):
    lines = [HEADER.lower(), line(SM_TT='"40"'), "\t" * 13, ""]
    lines = [each.replace("\t", delimiter) for each in lines]
    trips = read(tmp_path, *lines, encoding="utf-8-sig", newline="\r\n")
    assert trips.time.tolist() == [[1, 0.4, 0.75]]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ([], "is empty"),
        ([HEADER], "has no trip"),
        ([HEADER.replace("SM_CO", "PRICE"), line()], r"no column SM_CO\."),
        ([HEADER.replace("\t", " ")], "commas or semicolons between them"),
        ([HEADER.replace("ID", "GA"), line()], "more than one column GA"),
        ([HEADER, line(), "", "1\t1"], "line 4: there are 2 values for 14 columns"),
        ([HEADER, line(CAR_TT="")], "line 2: CAR_TT is ''"),
        ([HEADER, line(CAR_TT="7,5")], "line 2: CAR_TT is '7,5'"),
        ([HEADER, line(CAR_CO="nan")], "line 2: CAR_CO is 'nan'"),
        ([HEADER, line(CAR_CO=-1)], "line 2: CAR_CO is '-1'"),
        ([HEADER, line(CHOICE=4)], "line 2: CHOICE is '4', but must be a code from 0 to 3"),
        ([HEADER, line(), line(SM_AV=0)], "line 3: CHOICE is a mode that is not available"),
        ([HEADER, line(ID='"open')], "cannot read"),
    ],
)
def test_a_bad_file_is_explained(tmp_path, lines, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, *lines)


def test_data_that_identify_nothing_are_refused(tmp_path):
    read(tmp_path, HEADER, line(GA=1, CAR_CO=0), line(GA=1, CAR_CO=0, CHOICE=1))
    with pytest.raises(ValueError, match="no clear maximum"), pytest.warns(EstimationWarning):
        run_logit(tmp_path / "survey.dat")


@pytest.fixture(scope="module")
def trips():
    if not SWISSMETRO_PATH.exists():
        pytest.skip("the Swissmetro survey may not be redistributed, and is not in ../shared/data")
    return read_trips(SWISSMETRO_PATH)


def utilities(params, trip):
    asc_train, asc_car, b_cost, b_time = params[:4]
    return np.array([asc_train, 0.0, asc_car]) + b_cost * trip.cost + b_time * trip.time


def multinomial(params, trip, draws):
    weight = trip.available * np.exp(utilities(params, trip))
    return np.log(weight @ trip.chosen / weight.sum())


def nested(params, trip, draws):
    utility, scale = utilities(params, trip), params[4]
    within = trip.available[::2] * np.exp(scale * utility[::2])  # Train and car share a nest.
    nest, metro = within.sum() ** (1 / scale), trip.available[1] * np.exp(utility[1])
    chosen = nest * (within @ trip.chosen[::2]) / within.sum() + metro * trip.chosen[1]
    return np.log(chosen / (nest + metro))


NODES, NODE_WEIGHTS = np.polynomial.hermite_e.hermegauss(30)


def by_quadrature(params, trip, draws):
    utility = utilities(params, trip) + params[4] * NODES[:, None] * trip.time
    weight = trip.available * np.exp(utility)
    return np.log(NODE_WEIGHTS @ (weight @ trip.chosen / weight.sum(axis=1)) / NODE_WEIGHTS.sum())


@pytest.mark.parametrize(
    ("model", "log_likelihood", "estimates"),
    [
        (multinomial, -5331.252007, [-0.701187, -0.154633, -1.083790, -1.277859]),
        (nested, -5236.900015, [-0.511953, -0.167141, -0.856701, -0.898716, 2.053862]),
        (by_quadrature, -5213.725389, [-0.395901, 0.142821, -1.288167, -2.278361, 1.675032]),
    ],
)
def test_published_models(trips, model, log_likelihood, estimates):
    fit = nl.estimate(
        model, np.array(logit.Coefficients()[: len(estimates)]), trips, progress=False
    )
    assert fit.log_likelihood == pytest.approx(log_likelihood, abs=1e-5)
    assert fit.params == pytest.approx(estimates, abs=1e-3)


@pytest.fixture(scope="module")
def survey(trips):
    whole = np.genfromtxt(SWISSMETRO_PATH, names=True)
    return whole[np.isin(whole["PURPOSE"], (1, 3)) & (whole["CHOICE"] != 0)]


# Biogeme publishes the robust errors without clusters or sampling weights. The others come from
# the sandwich formulas in plain NumPy.
@pytest.mark.parametrize(
    ("model", "options", "kind", "errors"),
    [
        (multinomial, "", "classical", [0.054874, 0.043235, 0.051830, 0.056883]),
        (multinomial, "", "robust", [0.082562, 0.058163, 0.068225, 0.104254]),
        (multinomial, "clusters", "robust", [0.183470, 0.128908, 0.161169, 0.237727]),
        (multinomial, "frequencies", "robust", [0.080525, 0.056143, 0.064646, 0.099303]),
        (multinomial, "sampling_weights", "robust", [0.082552, 0.059021, 0.065917, 0.103131]),
        (multinomial, "frequencies clusters", "robust", [0.191095, 0.134037, 0.149388, 0.246916]),
        (nested, "", "robust", [0.079114, 0.054529, 0.060035, 0.107112, 0.164204]),
        (nested, "clusters", "robust", [0.150328, 0.114514, 0.143528, 0.241127, 0.334577]),
    ],
)
def test_published_errors(trips, survey, model, options, kind, errors):
    weights = np.where(survey["GROUP"] == 2, 0.8890991, 1.2)
    given = {name: survey["ID"] if name == "clusters" else weights for name in options.split()}
    start = np.array(logit.Coefficients()[: len(errors)])
    fit = nl.estimate(model, start, trips, progress=False, **given)
    assert fit.standard_errors(kind) == pytest.approx(errors, abs=1e-6)
