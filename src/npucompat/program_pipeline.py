"""Takes one side of `check -- COMMAND` through its steps: install and activate, run the command, inspect."""

import contextlib
from collections.abc import Sequence

from msgspec.structs import replace

from npucompat import processes
from npucompat.analysis.program.findings import Side, redacted
from npucompat.environment.disk.budget import NoSpaceError
from npucompat.environment.inspection.inspector import Inspector, lines_of
from npucompat.environment.launching import runner
from npucompat.environment.python import conflicts
from npucompat.environment.python.recipe import UnresolvableError
from npucompat.errors import SetupError
from npucompat.matrix.model import Combination
from npucompat.model.inspection import Inspection
from npucompat.model.privacy import Redactor
from npucompat.pipeline import Pipeline, diagnosed


class ProgramPipeline(Pipeline):
    def check_command(self, combination: Combination, command: Sequence[str], first: Side | None = None) -> Side:
        """Runs the command with its calls judged. Nothing of it is stored or reused, since it may read anything."""
        combination = self.resolve(combination)
        try:
            with self._using(combination):
                stack = self._activate(combination)
                job = self._job(combination, stack)
                combination.say(f"running your command ({combination.device})")
                with Inspector(combination, stack, command).started(job) as finish:
                    with processes.restoring_signals():
                        ran = runner.run_command(job, stack, command, watched=True, judged=True)
                    if ran.was_stopped:
                        raise KeyboardInterrupt
                    inspection = finish(ran.verdicts.modules)
        except (SetupError, OSError) as error:
            return self._side_without_packages(combination, command, error, first)
        return redacted(Side(asked=combination.asked, ran=ran, inspection=inspection), combination.env)

    def _side_without_packages(
        self, combination: Combination, command: Sequence[str], error: Exception, first: Side | None
    ) -> Side:
        """If the user's packages cannot be installed, torch and torch_npu alone still tell of names and symbols."""
        clean, lines, inspection = Redactor(combination.env), lines_of(combination), Inspection()
        not_run, found = clean(diagnosed(str(error), combination)), []
        if lines and isinstance(error, UnresolvableError):
            found = conflicts.find(self._environment(combination).recipe, lines, error.output)
            not_run = "its requirements cannot be resolved."
        if lines and not combination.current and not isinstance(error, NoSpaceError):
            bare = replace(combination, packages=(), requirements=replace(combination.requirements, lines=()))
            with contextlib.suppress(SetupError, OSError), self._using(bare):
                stack = self._activate(bare)
                combination.say("its packages cannot be installed, so only names and symbols are checked")
                borrowed = first.inspection.import_path if first else []
                inspection = Inspector(combination, stack, command, borrowed).inspect(self._job(bare, stack))
        found = [replace(one, detail=clean(one.detail)) for one in found]
        inspection = replace(inspection, install_failed=True, conflicts=found)
        return Side(asked=combination.asked, not_run=not_run, inspection=inspection)
