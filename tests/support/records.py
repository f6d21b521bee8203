"""Hand-made runs, for the code that only reads results."""

import functools

from npucompat.model.facts import Check, DeviceName, Evidence, Route, Status
from npucompat.model.records import FORMAT, Asked, CaseResult, Loaded, Run
from npucompat.plan.traits import traits_of
from npucompat.results.migrations import traits_of_old_case
from npucompat.suite import catalogue


def case(case_id, status="pass", route="aclnn", **fields):
    """Returns a result. Unless its traits are given, they are those that its id tells."""
    made = CaseResult(case_id, Status(status), route and Route(route), check=Check(fields.pop("check", "")), **fields)
    made.traits = fields.get("traits") or traits_of_old_case(made)
    return made


@functools.cache
def _declared(op):
    return [(one, traits_of(one)) for one in catalogue.cases_of(catalogue.operators()[op])]


def results_of(op, *faults):
    """The operator's real cases. Each fault is a test of a case's id, and what then happens to it."""
    return [
        case(one.id, edge=one.edge, traits=traits, **next((fields for hit, fields in faults if hit(one.id)), {}))
        for one, traits in _declared(op)
    ]


def having(*parts):
    return lambda case_id: any(part in case_id for part in parts)


def run_of(version, *cases, evidence="npu", chip="Ascend910B3", soc="Ascend910B3", loaded=(), name=None, **fields):
    torch = version.partition(".post")[0]
    asked = Asked(
        id=name or f"npu{version}",
        torch=torch,
        torch_npu=version,
        cann="9.0.0",
        soc=soc,
        device=DeviceName.DRY if evidence == "dry" else DeviceName.NPU,
    )
    loaded = evidence and Loaded(
        evidence=Evidence(evidence),
        torch=torch,
        torch_npu=version,
        cann="9.0.0",
        chip=chip,
        python="3.11.7",
        numpy="2.0.0",
        machine="aarch64",
        **dict(loaded),
    )
    usual = {
        "date": "2026-06-01T00:00:00Z",
        "suite": "suite1",
        "judging_version": "1",
        "families": {one.op: "activations" for one in cases},
    }
    return Run(format=FORMAT, asked=asked, loaded=loaded, cases=list(cases), **(usual | fields))
