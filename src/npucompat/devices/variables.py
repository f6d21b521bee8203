"""Chooses the environment variables of the measuring process. They must be set before it starts."""

import os

import msgspec

from npucompat.emulator.constraints import constraints_of
from npucompat.emulator.library.build import emulator_home
from npucompat.model.chips import DEFAULT_SOC, capacity_of, is_first_generation
from npucompat.model.facts import DeviceName
from npucompat.model.job import INSTRUCTION_SETS, Job, Settings
from npucompat.model.notes import PRECISION_VARIABLE, SHAPES_ONLY_VARIABLE, SWITCHES_VARIABLE, VERDICTS_VARIABLE
from npucompat.model.shapes_only import chosen_threshold
from npucompat.symbols import kernels_of

# Each of these hides a part of the error texts that the suite reads, or wraps them in a stack dump.
_HIDE_ERRORS = ("TORCH_NPU_COMPACT_ERROR_OUTPUT", "TORCH_SHOW_CPP_STACKTRACES")
# Freed arrays are kept for the next case, on huge pages. That spares 19 page faults in 20.
_MALLOC_TUNING = [f"glibc.malloc.{one}" for one in ("hugetlb=1", f"mmap_threshold={2**25}", f"trim_threshold={2**27}")]


def _dry_variables(job: Job) -> dict[str, str]:
    soc = job.asked.soc or DEFAULT_SOC
    constraints = constraints_of(job.asked.cann, soc)
    offered = kernels_of(job.kernel_libraries) if job.kernel_libraries else None
    home = emulator_home(job.asked.cann, offered, constraints.missing if constraints else ())
    return {
        "ASCEND_HOME_PATH": str(home),
        "ASCEND_OPP_PATH": str(home / "opp"),
        "ASCEND_CUSTOM_OPP_PATH": "",
        "LD_LIBRARY_PATH": os.pathsep.join(filter(None, [str(home / "lib64"), os.environ.get("LD_LIBRARY_PATH")])),
        "TASK_QUEUE_ENABLE": "0",
        "PYTORCH_NPU_ALLOC_CONF": "expandable_segments:False",
        # torch_npu refuses to load beside another accelerator.
        "CUDA_VISIBLE_DEVICES": "-1",
        "NPUCOMPAT_EMULATOR_SOC": soc,
        "NPUCOMPAT_EMULATOR_CAPACITY": " ".join(map(str, capacity_of(soc))),
        "NPUCOMPAT_EMULATOR_CANN": job.asked.cann,
        "NPUCOMPAT_EMULATOR_JIT": "enable" if is_first_generation(soc) else "disable",
    }


def variables_for(job: Job, for_suite: bool = True) -> dict[str, str]:
    wanted = dict.fromkeys(_HIDE_ERRORS, "")
    if for_suite:
        # One thread gives the same sums on every host, and makes forking safe.
        wanted |= dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
        wanted["TORCH_DEVICE_BACKEND_AUTOLOAD"] = "0"
    # Under --shapes-only, a huge page would make much of an untouched tensor cost memory.
    is_computed_program = job.device is DeviceName.DRY and not (for_suite or job.shapes_only)
    if is_computed_program or (for_suite and not job.device.is_accelerator):
        wanted["GLIBC_TUNABLES"] = ":".join(filter(None, [*_MALLOC_TUNING, os.environ.get("GLIBC_TUNABLES")]))
    if level := os.environ.get("ATEN_CPU_CAPABILITY", "").strip().lower():
        wanted |= {name: limits.get(level, "") for name, limits in INSTRUCTION_SETS.items()}
        wanted["ATEN_CPU_CAPABILITY"] = level
    if job.settings.inf_nan is not None:
        wanted["INF_NAN_MODE_ENABLE"] = str(int(job.settings.inf_nan))
        wanted["INF_NAN_MODE_FORCE_DISABLE"] = str(int(not job.settings.inf_nan))
    if job.device is DeviceName.DRY:
        wanted |= _dry_variables(job)
        wanted["NPUCOMPAT_EMULATOR_DEFERS_SIGNALS"] = "" if for_suite else "1"
        # `check` compares bits between two builds of torch, whose sums in float32 may differ.
        precision = "float64" if VERDICTS_VARIABLE in os.environ else "float32"
        wanted[PRECISION_VARIABLE] = precision if is_computed_program else ""
    wanted[SHAPES_ONLY_VARIABLE] = str(chosen_threshold()) if job.shapes_only else ""
    if job.shapes_only:
        # Only small tensors are computed, where further threads would only spin.
        wanted["OMP_NUM_THREADS"] = os.environ.get("OMP_NUM_THREADS", "1")
    # The suite sets the switches itself.
    sets_switches = not for_suite and job.settings != Settings()
    wanted[SWITCHES_VARIABLE] = msgspec.json.encode(job.settings).decode() if sets_switches else ""
    return {name: value for name, value in {**os.environ, **wanted}.items() if value or name not in wanted}
