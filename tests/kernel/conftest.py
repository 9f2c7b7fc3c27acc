import pytest


@pytest.fixture(scope="module", autouse=True)
def contained(tmp_path_factory):
    """Builds stay out of the user's cache, and crashes still belong to pytest."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        for module in ("cli.commands.kernel", "kernel.experiment_files"):
            patch.setattr(f"membench.{module}.report_crashes", lambda: None)
        yield
