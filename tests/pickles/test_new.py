"""New pickles hold tags, and name no module of numlift's but the loader's."""

import copy
import copyreg
import io
import pickle

import pytest
from ops.claims import TABLE
from ops.expressions import EVERYTHING, PLAIN
from ops.harness import outcome
from pickles import functions as f
from pickles.samples import SAMPLES, X, close

import numlift as nl
from numlift import _stored, stats
from numlift._stored import names, reducer, writing

# Python lets nothing come between a function or a module and its name, unless one of numlift's
# objects holds it. The import finder serves these names if they move.
NAMED_BY_PYTHON = {"public functions", "program as function"}
LOADER = {"numlift._stored", "numlift.errors"}  # The errors' module is public.


class Watching(pickle.Unpickler):
    """Notes the names of numlift's that a pickle imports."""

    def __init__(self, data):
        super().__init__(io.BytesIO(data))
        self.names = set()

    def find_class(self, module, name):
        if module.partition(".")[0] == "numlift" and module not in LOADER:
            self.names.add(f"{module}:{name}")
        return super().find_class(module, name)


@pytest.mark.filterwarnings("ignore::numlift.errors.SamplingWarning")
@pytest.mark.parametrize("name", SAMPLES)
def test_it_names_only_the_loader_and_runs(name):
    sample = SAMPLES[name]
    if sample.needs:
        pytest.importorskip(sample.needs)
    unpickler = Watching(sample.dumps())
    loaded = unpickler.load()
    if name not in NAMED_BY_PYTHON:
        assert not unpickler.names, "add these classes to CLASSES in _stored/names.py"
    sample.check(loaded)


@pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize("case", TABLE if EVERYTHING else TABLE[::30], ids=lambda case: case.text)
def test_the_program_of_an_operation_names_only_the_loader(case):
    program = outcome(nl.trace(case.function(PLAIN)), case.arguments)
    unpickler = Watching(pickle.dumps(program))
    assert str(unpickler.load()) == str(program)
    assert not unpickler.names, "add these classes to CLASSES in _stored/names.py"


@pytest.mark.parametrize("name", ["model density under jit", "program fallbacks", "grid kernel"])
def test_cloudpickle_names_only_the_loader(name):
    unpickler = Watching(pytest.importorskip("cloudpickle").dumps(SAMPLES[name].make()))
    SAMPLES[name].check(unpickler.load())
    assert not unpickler.names


@pytest.mark.parametrize("protocol", [0, pickle.HIGHEST_PROTOCOL])
def test_any_protocol_serves(protocol):
    sample = SAMPLES["program layout"]
    sample.check(pickle.loads(pickle.dumps(sample.make(), protocol)))


@pytest.mark.parametrize("module", names.CLASSES)
def test_each_stored_class_is_where_the_table_says(module):
    if ".for_" in module:
        pytest.importorskip(module.partition(".for_")[2])
    for tag in (f"{module}:{name}" for name in names.CLASSES[module].split()):
        cls = _stored.find(tag)
        assert copyreg.dispatch_table[cls] is reducer.reduce
        assert writing.by_tag(cls.__module__, cls.__qualname__)[1][0] == tag


def test_a_newer_format_is_refused(monkeypatch):
    monkeypatch.setattr(writing, "FORMAT", _stored.FORMAT + 1)
    monkeypatch.setattr(writing, "_reference", writing._reference.__wrapped__)
    data = pickle.dumps(stats.Normal())
    with pytest.raises(pickle.UnpicklingError, match=r"has format \d+(?s:.*)upgrade"):
        pickle.loads(data)


@pytest.mark.parametrize("tag", [b"stats._continuous:Future", b"stats._continuing:Normal"])
def test_a_tag_from_a_newer_release_is_refused(tag):
    data = pickle.dumps(stats.Normal()).replace(b"stats._continuous:Normal", tag)
    with pytest.raises(pickle.UnpicklingError, match=f"`{tag.decode()}`, which this numlift lacks"):
        pickle.loads(data)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_copies_hold_the_real_classes_and_functions(duplicate):
    assert duplicate(nl.vmap(nl.random.normal)).function is nl.random.normal
    program = nl.trace(lambda d: d.mean())(stats.Normal(X))
    assert duplicate(program.arguments) == program.arguments
    close(nl.core.as_function(duplicate(program))(stats.Normal(2 * X)), 2 * X)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_a_copy_under_jit_follows_its_original(duplicate):
    normal = stats.Normal(X)
    compiled = nl.jit(lambda scale: scale * duplicate(normal).mean(), engine="numpy")
    for scale in 1.0, 2.0, 3.0:
        close(compiled(scale), scale * normal.loc)
        normal.loc = normal.loc + 1


def test_a_model_that_is_pinned_under_jit_follows_its_data():
    x, values = X.copy(), {"slope": 1.5, "noise": 0.5}
    model = stats.Model(f.regression, x, 5.0)
    compiled = nl.jit(lambda y: model.pin(y=y).log_prob(values), engine="numpy")
    for change in lambda: x.fill(3), lambda: setattr(model, "_args", (X, 2.0)), lambda: None:
        close(compiled(X), model.pin(y=X).log_prob(values))
        change()


def test_the_user_s_containers_stay_shared_and_may_be_cyclic():
    priors = [stats.Normal]
    priors.append(priors)
    settings = {"prior": stats.Normal}
    model = stats.Model(f.power, priors, settings, scale=settings)
    model, priors, settings = pickle.loads(pickle.dumps((model, priors, settings)))
    assert priors[0] is stats.Normal and priors[1] is priors
    assert model._args[0] is priors
    assert model._args[1] is model._kwargs["scale"] is settings


def test_a_deep_copy_of_a_stream_under_jit_follows_its_original():
    stream = nl.random.Stream(1)
    compiled = nl.jit(lambda: copy.deepcopy(stream).uniform(), engine="numpy")
    for _ in range(3):
        close(compiled(), stream.uniform())
