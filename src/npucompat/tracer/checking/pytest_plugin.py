"""Notes how each test ends, if the command of `check` is pytest. One test that always fails then hides no other."""

import re
from collections.abc import Generator
from typing import Any

import pytest

from npucompat.model.facts import Status
from npucompat.model.notes import VERDICTS_VARIABLE, Notes
from npucompat.model.privacy import Redactor, distinct
from npucompat.model.program import EndedTest
from npucompat.tracer.checking.endings import explained

# Any other parameter may be a prompt.
_PLAIN_PARAMETERS = re.compile(r"[\w.=+-]{0,60}\]?", re.ASCII)
_names: dict[str, str] = {}


def _note(name: str, status: Status, detail: str = "", places: tuple[str, ...] = ()) -> None:
    if notes := Notes.named_by(VERDICTS_VARIABLE):
        EndedTest(name=name, status=status, detail=detail, places=places).note(notes)


def _note_failure(name: str, error: BaseException) -> None:
    """pytest's own explanation of an assertion follows the test's message, which may hold its data."""
    detail, places = explained(error)
    is_assertion = isinstance(error, (AssertionError, pytest.fail.Exception))
    if is_assertion and (explanation := re.search(r"^(assert |DID NOT RAISE).*(\n +\+ .*)?", str(error), re.MULTILINE)):
        detail = " ".join(explanation[0].split())
    _note(name, Status.FAIL if is_assertion else Status.ERROR, detail, places)


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    redact, parts = Redactor(with_user=False), (item.nodeid.partition("[") for item in items)
    names = (
        name + start + (redact(rest) if _PLAIN_PARAMETERS.fullmatch(rest) else "…]") for name, start, rest in parts
    )
    _names.update(zip((item.nodeid for item in items), distinct(names), strict=True))


def pytest_exception_interact(node: pytest.Item | pytest.Collector, call: pytest.CallInfo[Any]) -> None:
    if call.excinfo and call.when == "collect":
        _note_failure(node.nodeid, call.excinfo.value.__cause__ or call.excinfo.value)


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_runtest_makereport(item: pytest.Item, call: pytest.CallInfo[Any]) -> Generator[None, Any, None]:
    report, name = (yield).get_result(), _names.get(item.nodeid, item.nodeid.partition("[")[0])
    if report.failed:
        _note_failure(name, call.excinfo.value if call.excinfo else AssertionError())
    elif report.skipped:
        _note(name, Status.ABSENT)
    elif call.when == "call":
        _note(name, Status.PASS)
