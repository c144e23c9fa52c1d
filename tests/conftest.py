from importlib.util import find_spec

import pytest

from tests.support.gateway import scripted_gateway
from tests.support.real_engines import BUILDS
from tests.support.scripted_engine import ScriptedEngine
from tests.support.services import Postgres
from tests.support.vendor import template


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Put each sweep on any build but the first behind `.ci/run --full`."""
    for item in items:
        if item.get_closest_marker("sweep") and item.callspec.params["build"] != next(iter(BUILDS)):
            item.add_marker(pytest.mark.full)


@pytest.fixture(scope="module")
def kimi():
    """A gateway in front of a scripted engine that has Kimi K2 Thinking's template."""
    with scripted_gateway(ScriptedEngine(template("Kimi-K2-Thinking"))) as gateway:
        yield gateway


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def stream(request):
    return request.param


@pytest.fixture(
    scope="module", params=[pytest.param(name, marks=[pytest.mark.slow] * (n > 1)) for n, name in enumerate(BUILDS)]
)
def build(request):
    """The quick tests take the embedded engine and the first llama-server."""
    return request.param


@pytest.fixture(
    scope="module",
    params=[
        pytest.param(name, marks=[pytest.mark.slow] * (n > 1 or name == "mlx"))
        for n, name in enumerate([*BUILDS, "mlx"])
    ],
)
def build_or_mlx(request):
    """For the tests of what every engine must do."""
    if request.param == "mlx" and not find_spec("mlx_lm"):
        pytest.skip("MLX has no build for this machine")
    return request.param


@pytest.fixture(autouse=True, scope="session")
def one_thread_for_each_engine():
    """Tests run side by side, and llama.cpp's threads spin while they wait for one that has no core."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OMP_THREAD_LIMIT", "1")
        yield


@pytest.fixture(autouse=True, scope="session")
def own_data_folder(tmp_path_factory):
    """`toolspeak config` and `toolspeak launch` keep files there."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_DATA_HOME", str(tmp_path_factory.mktemp("data")))
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture(scope="session")
def postgres(tmp_path_factory):
    with Postgres(tmp_path_factory.mktemp("postgres")) as server:
        yield server


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.slow)])
def journal(request, tmp_path):
    """The place of a new journal, in each kind of store."""
    return tmp_path / "journal.db" if request.param == "sqlite" else request.getfixturevalue("postgres").new_database()
