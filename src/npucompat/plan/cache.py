"""Makes a selection's plan, and keeps it, since deriving the whole suite takes seconds."""

import contextlib
from pathlib import Path

import msgspec

from npucompat.files import cache_folder, write_atomically
from npucompat.hashing import digest_of
from npucompat.model.job import Extras, Plan
from npucompat.model.records import Selection


def suite_hash(extras: Extras) -> str:
    folders = [Path(__file__).parents[1] / part for part in ("plan", "suite", "workload")]
    own = (path for folder in folders for pattern in ("*.py", "*.txt") for path in folder.rglob(pattern))
    files = (*sorted(own), *map(Path, extras.operators), *map(Path, extras.tests))
    # A checkout with CRLF line ends has the same suite.
    return digest_of((extras.tolerances, [path.read_bytes().replace(b"\r\n", b"\n") for path in files]))


def _derived(suite: str, selection: Selection, extras: Extras, workload: str) -> Plan:
    # These need numpy, which a run that only reuses can do without.
    from npucompat.plan.batches import batches_of
    from npucompat.plan.digests import case_digests, source_digest
    from npucompat.workload.replay import replay_of

    batches = batches_of(selection, extras, workload).values()
    chosen = [batch for batch in batches if selection.includes(batch.name)]
    return Plan(
        suite=suite,
        families={batch.name: batch.family for batch in batches},
        cases={batch.name: case_digests(batch.cases(), extras.tolerances) for batch in chosen if not batch.test_file},
        test_files={batch.name: source_digest(batch.test_file) for batch in chosen if batch.test_file},
        not_replayed=replay_of(Path(workload), selection.dtypes).not_replayed if workload else [],
    )


def plan_of(selection: Selection, extras: Extras, workload: str = "") -> Plan:
    suite = suite_hash(extras)
    # What the user's operators import is not in the hash.
    if selection.ops or extras.operators or workload:
        return _derived(suite, selection, extras, workload)
    kept = cache_folder() / "digests" / f"{digest_of((suite, selection, extras))}.plan"
    with contextlib.suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode(kept.read_bytes(), type=Plan)
    plan = _derived(suite, selection, extras, workload)
    with contextlib.suppress(OSError):
        write_atomically(kept, msgspec.json.encode(plan))
    return plan
