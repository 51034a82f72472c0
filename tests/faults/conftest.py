import pytest


@pytest.fixture(autouse=True)
def _quick():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("latentwatch.server.app.RELOAD_SECONDS", 0.1)
        yield
