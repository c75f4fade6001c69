import pytest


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
