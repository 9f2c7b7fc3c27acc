import pytest


@pytest.fixture(scope="module", autouse=True)
def contained(tmp_path_factory):
    """Builds stay out of the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="module")
def write(request, tmp_path_factory):
    """Writes a source that starts with the test module's HEADER."""
    folder = tmp_path_factory.mktemp("kernels")

    def written(name, text):
        (folder / name).write_text(request.module.HEADER + text)
        return folder / name

    return written
