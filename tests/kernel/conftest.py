import pytest


@pytest.fixture(scope="module", autouse=True)
def contained(tmp_path_factory):
    """Builds stay out of the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield
