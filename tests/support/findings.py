"""Runs the snippets and the workarounds of the known faults, and prints the name of each that holds on this release.

npucompat exec 2.12.0 -- python tests/support/findings.py [NAME...]
"""

import functools
import os
import re
import resource
import signal
import subprocess
import sys
import traceback
from importlib.metadata import version

from npucompat.known.entries import Findings


def load_the_emulator():
    """Each fork would otherwise spend longer on this than on its snippet."""
    from npucompat.devices.dry import load_emulator
    from npucompat.emulator import planning

    # A CANN without constraints accepts every call, and what follows from one that it would refuse is no finding.
    planning.constraints = planning.constraints or planning.nearest
    load_emulator()


def exit_code_of(function):
    """A function may crash or change a setting, so it runs in a fork."""
    if not (child := os.fork()):
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
        try:
            function()
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def shows_fault(entry, names):
    """A snippet that crashes ends in `# dies of SIGNAL`."""
    death = re.search(r"# dies of (\w+)$", entry.snippet)
    code = exit_code_of(lambda: exec(compile(entry.snippet, entry.id, "exec"), names))
    return code == (-signal.Signals[death[1]] if death else 0)


def helps(trial, name):
    import workaround_trials

    print(f"Trying {name}", file=sys.stderr, flush=True)
    run = functools.partial(workaround_trials.compare_with_cpu, trial)
    variables = workaround_trials.variables_of(trial.code)
    if variables.items() - os.environ.items():
        # torch_npu reads its variables when it is imported.
        again = subprocess.run([sys.executable, __file__, name], env=os.environ | variables, stdout=subprocess.PIPE)
        return again.stdout.decode().split() == [name]
    if variables or workaround_trials.is_expression(trial.code):
        return not exit_code_of(run)
    # A statement proves nothing if the calls work without it.
    return not exit_code_of(run) and bool(exit_code_of(lambda: run(applied=False)))


def workarounds_of(findings):
    """Returns each workaround and its releases, by a name that is its fault's id and its index."""
    return {
        f"{entry.id}/{index}": (trial, findings.releases_of(trial, entry))
        for entry in findings.entries
        for index, trial in enumerate(entry.workarounds)
    }


def main(wanted):
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    findings, names = Findings(), {}
    exec(findings.contents.preamble, names)
    load_the_emulator()
    for entry in findings.entries:
        if (not wanted or entry.id in wanted) and shows_fault(entry, names):
            print(entry.id, flush=True)
    for name, (trial, releases) in workarounds_of(findings).items():
        if (name in wanted if wanted else version("torch_npu") in releases) and helps(trial, name):
            print(name, flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
