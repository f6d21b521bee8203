"""Which failures deserve a second run follows from the failed check and from the device's own error."""

import pytest

from npucompat.judge.attempt import Verdict, failure
from npucompat.model.facts import Check, Status


@pytest.mark.parametrize(("check", "again"), [(Check.SHAPE, False), (Check.MISSING_ERROR, False), (Check.VALUES, True)])
def test_a_wrong_shape_cannot_be_flaky(check, again):
    assert failure(check, "").may_be_flaky() == again


@pytest.mark.parametrize(("code", "again"), [(507015, True), (161002, False)])
def test_the_whole_error_is_read_and_not_the_shortened_detail(code, again):
    error = RuntimeError(f"call aclnnSin failed, {'and so on, ' * 50} error code is {code}")
    assert Verdict(Status.ERROR, "call aclnnSin failed, ...", error=error).may_be_flaky() == again
