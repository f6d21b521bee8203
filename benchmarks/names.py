"""How long `check` takes to read the names of a large project, and to look them up in the running environment.

The argument is the project's folder, such as a checkout of vllm-ascend. All its Python files are read.
"""

import os
import resource
import sys
import time

from timing import row

from npucompat.environment.inspection.inspector import Inspector
from npucompat.environment.launching.stack import current_combination, current_stack
from npucompat.matrix.model import Matrix
from npucompat.model.job import Job
from npucompat.pipeline import Options, Pipeline

os.chdir(sys.argv[1])
combination = Pipeline(Matrix(), Options(out=os.curdir, device="dry")).resolve(current_combination({}))
stack = current_stack(combination, Matrix())
started, cpu_before = time.perf_counter(), time.process_time()
found = Inspector(combination, stack, ["pytest"]).inspect(Job(asked=combination.asked, device=combination.device))
reading, lookups = time.process_time() - cpu_before, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
if found.lookup_error:
    sys.exit(found.lookup_error)
names = {query.name for query in found.replies}
row(
    f"{len(names)} names in {len(found.sources)} files",
    f"{reading:.1f} CPU seconds to read, {lookups:.1f} to look up, {time.perf_counter() - started:.1f} s in all",
)
