import pytest

from tests.support.browser import chromium, inspector
from tests.support.gateway import scripted_gateway
from tests.support.mishaps import Agent, CachingEngine


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def agent():
    with scripted_gateway(CachingEngine()) as gateway:
        yield Agent(gateway)


@pytest.fixture
def page(browser, agent):
    with inspector(browser, agent.gateway) as page:
        yield page
