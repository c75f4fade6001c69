import pytest


def pytest_addoption(parser):
    parser.addoption(
        "--stress",
        action="store_true",
        help="give every kernel a schedule by lot, and guard pages around its buffers",
    )


@pytest.fixture(autouse=True)
def stress_if_asked(request):
    if request.config.getoption("stress"):
        request.getfixturevalue("stress")


@pytest.fixture
def stress(request, private_cache):
    from native.forcing import forced

    with forced(request.node.name):
        yield


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keep the tests away from the user's cache of compiled code."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NUMLIFT_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session", autouse=True)
def checked_passes():
    """Check the program that each pass gives."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NUMLIFT_CHECK", "1")
        yield
