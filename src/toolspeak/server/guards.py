"""Who may use the gateway: holders of the key, and no web page from elsewhere that the operator has not named."""

import hmac
import ipaddress
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import product

from aiohttp import web
from yarl import URL

from toolspeak.config import Config, Team
from toolspeak.errors import AuthenticationError, ForbiddenError, SetupError

TEAM = web.RequestKey("team", Team)
"""Where a request keeps whose key it has."""


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


@dataclass(frozen=True)
class Guards:
    teams: Sequence[Team] = ()
    allowed_hosts: Collection[str] = ()
    own_host: str = ""
    allowed_origins: Collection[str] = ()

    def check_browser(self, request: web.Request) -> None:
        """Refuse requests from foreign web pages, which can reach a local port from their own origin or by DNS
        rebinding.
        """
        host, origin = request.headers.get("Host", ""), request.headers.get("Origin")
        name = _host_name(f"http://{host}")
        if host and not (_is_address(name) or name in ("localhost", self.own_host.lower()) or self._allows(name)):
            raise ForbiddenError(f"the host name {name!r} is not allowed; start toolspeak with --allow-host {name}")
        if origin is None or origin in self.allowed_origins or "*" in self.allowed_origins:
            return
        if origin.partition("://")[2] != host and not self._allows(_host_name(origin)):
            raise ForbiddenError(
                f"requests from pages at {origin!r} are not allowed; to allow them, pass --allow-origin"
            )

    def team_of(self, request: web.Request) -> Team:
        """Return whose key a request has, or refuse it."""
        if not self.teams:
            return Team()
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        offered = (token.strip() if scheme.lower() == "bearer" else "", request.headers.get("x-api-key", ""))
        for key, team in product(offered, self.teams):
            if hmac.compare_digest(key.encode(errors="replace"), team.key.encode()):
                return team
        raise AuthenticationError("the API key is missing or wrong; send it as a Bearer token or as x-api-key")

    def _allows(self, name: str) -> bool:
        return bool(name) and any(name == _host_name(f"http://{allowed}") for allowed in self.allowed_hosts)


def _host_name(url: str) -> str:
    try:
        return (URL(url).host or "").lower()
    except ValueError:
        return ""


def _is_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True


OF_ANY_SITE = ("*", "null")
"""These origins stand for every site, since any page can give itself the origin `null`."""


def read_origin(text: str) -> str:
    """Check an origin, and return it in the form in which a browser would send it."""
    if text in OF_ANY_SITE:
        return text
    try:
        url = URL(text)
        if url.scheme and url.host and url.path in ("", "/") and not (url.query or url.user or "*" in text):
            return f"{url.scheme}://{url.host_port_subcomponent}"
    except ValueError:
        pass
    raise SetupError(f"{text!r} is not an origin; give a scheme, a host and any port, as in http://localhost:3000")


def open_to(origins: Collection[str], app: web.Application, routes: Iterable[web.AbstractRoute]) -> None:
    import aiohttp_cors

    options = aiohttp_cors.ResourceOptions(  # type: ignore[no-untyped-call]
        # With "*" no site may have the browser add the credentials of a proxy in front.
        allow_credentials="*" not in origins,
        allow_headers="*",
        expose_headers="*",
        max_age=600,
    )
    cors = aiohttp_cors.setup(app, defaults=dict.fromkeys(origins, options))
    for route in routes:
        cors.add(route)


def guards_for(config: Config) -> Guards:
    """Make the guards that the options ask for. This refuses to leave the gateway open to others by accident."""
    origins = [read_origin(origin) for origin in config.allow_origin]
    exposures = [
        f"with the origin {origin}, any web page could use the model" for origin in origins if origin in OF_ANY_SITE
    ]
    if not is_loopback(config.host):
        exposures.insert(0, f"anyone who can reach {config.host} could use the model and read its turns")
    if exposures and not (config.teams or config.allow_no_key):
        raise SetupError(f"{exposures[0]}. Set --api-key, or pass --allow-no-key if that is what you want.")
    for team in config.keys:
        if any(other.key == team.key and other.name != team.name for other in config.teams):
            raise SetupError(f"the key of the team {team.name} is someone else's too; give each team a key of its own")
    return Guards(config.teams, config.allow_host, config.host, origins)
