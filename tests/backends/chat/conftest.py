import pytest

from tests.support.scripted_provider import ScriptedProvider, gateway_over


@pytest.fixture(scope="module")
def gateway():
    with gateway_over(ScriptedProvider()) as gateway:
        yield gateway
