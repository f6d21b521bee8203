"""Reads the pages of package indexes, through the proxy and with the certificates that uv gets."""

import contextlib
import functools
import ssl
import threading
import urllib.parse
from collections.abc import Callable
from concurrent import futures
from typing import TypeVar, cast

import httpx2
from unearth import Link, collector
from unearth.auth import MultiDomainBasicAuth
from unearth.fetchers import Fetcher, PyPIClient

from npucompat.environment.indexes import settings
from npucompat.errors import SetupError
from npucompat.model.privacy import for_publishing

T = TypeVar("T")
# PyTorch's CPU index has this many seconds for its answer.
_CPU_INDEX_WAIT = 5
# A wrong setting of a proxy or of a certificate fails like the request itself.
FAILURES = (httpx2.HTTPError, httpx2.InvalidURL, OSError, ValueError)


def client(url: str) -> PyPIClient:
    variables, place = settings.uv_variables(), urllib.parse.urlsplit(url)
    context = ssl.create_default_context(cafile=variables.get("SSL_CERT_FILE") or None)
    if certificate := variables.get("SSL_CLIENT_CERT"):
        context.load_cert_chain(certificate)
    if {place.hostname, f"{place.hostname}:{place.port}"} & set(variables.get("UV_INSECURE_HOST", "").split()):
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    proxy = variables.get(f"{place.scheme.upper()}_PROXY") if "proxy" in settings.pip_settings() else None
    login = MultiDomainBasicAuth(prompting=False)
    return PyPIClient(verify=context, proxy=proxy, auth=login, timeout=60, follow_redirects=True)


def _within(seconds: float, ask: Callable[[], T]) -> T:
    """Asks in a thread that can be left behind, because a name look-up that hangs ignores the socket's timeout."""
    answer: futures.Future[T] = futures.Future()

    def work() -> None:
        try:
            answer.set_result(ask())
        except Exception as error:
            answer.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    try:
        return answer.result(seconds)
    except futures.TimeoutError:
        raise SetupError(f"The package index did not answer within {seconds} seconds.") from None
    except FAILURES as error:
        raise SetupError(f"The package index did not answer: {for_publishing(str(error))}") from None


def _links(url: str) -> list[Link]:
    with client(url) as session:
        if (page := Link(url)).is_file:
            return list(collector.collect_links_from_location(cast(Fetcher, session), page, expand=True))
        reply = session.get(url, headers={"Accept": "text/html"})
    if reply.status_code in (401, 403):
        raise SetupError(f"The package index {page.parsed.hostname} refuses your login.")
    if reply.status_code == 404:
        return []
    if reply.is_error:
        raise SetupError(f"The package index {page.parsed.hostname} answered with the error {reply.status_code}.")
    # unearth overlooks this attribute if it has no value.
    content = reply.content.replace(b"data-yanked", b'data-yanked="" data-reason')
    return list(collector.parse_html_page(collector.IndexPage(page, content, reply.encoding, "text/html")))


def wheel_names(package: str, seconds: float) -> list[str]:
    """Lists the wheels that an install could choose from. A wheel folder adds those of other packages."""

    def ask() -> list[Link]:
        sources, links = settings.sources(), list[Link]()
        for index in sources.indexes:
            links += _links(f"{index.rstrip('/')}/{package}/")
            if links and sources.stops_at_first:
                break
        return links + [link for page in sources.flat_pages for link in _links(page)]

    return [link.filename for link in _within(seconds, ask) if link.is_wheel and not link.is_yanked]


@functools.cache
def package_page(index: str, package: str) -> str:
    """Returns the page of an index or a flat mirror that lists a package's wheels. It is empty if none answers soon."""

    def ask() -> str:
        for page in (f"{index.rstrip('/')}/{package}/", index):
            if Link(page).is_file:
                if Link(page).file_path.is_dir():
                    return page
                continue
            with client(page) as session, session.stream("GET", page) as reply:
                if reply.is_success:
                    return page
        return ""

    with contextlib.suppress(SetupError):
        return _within(_CPU_INDEX_WAIT, ask)
    return ""
