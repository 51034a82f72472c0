import pytest

from tests.support.monitors import quick_fits


@pytest.fixture(autouse=True)
def _quick():
    with quick_fits(), pytest.MonkeyPatch.context() as patch:
        patch.setattr("latentwatch.server.app.RELOAD_SECONDS", 0.1)
        yield
