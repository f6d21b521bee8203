"""A case's digest decides whether its stored results still count."""

from npucompat.plan.digests import case_digests
from npucompat.suite import catalogue


def test_a_cases_digest_is_the_same_in_every_release():
    found = case_digests(catalogue.cases_of(catalogue.operators()["log_softmax"]), ())
    assert found["log_softmax/functional/float32/3x35,dim=-1"] == "aba5d28feed0"
