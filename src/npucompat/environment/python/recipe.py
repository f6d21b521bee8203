"""Decides what uv is asked to install, and explains why an install failed."""

import errno
import json
import platform
import re
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import replace
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from npucompat.environment.cann.toolkit import python_requirements
from npucompat.environment.indexes import releases, settings
from npucompat.errors import SetupError
from npucompat.matrix.model import Combination
from npucompat.model.facts import DeviceName
from npucompat.model.job import REQUIREMENTS
from npucompat.model.privacy import Redactor, without_login
from npucompat.model.requirements import OF_THE_COMBINATION, Line

UNRESOLVABLE = "No solution found"
# From this torch on, the default wheel is a CUDA build on aarch64 as well.
_CUDA_ON_ARM_TOO = Version("2.11")
# Like torch, these have a build for the CPU and one for CUDA, which cannot be imported beside torch's CPU build.
_COMPANIONS = ("torchvision", "torchaudio")
# torch_npu pins one build of torch. Only in a script's header does uv take an override of one package's pin.
_SCRIPT = """\
# /// script
# dependencies = {dependencies}
# [tool.uv]
# override-dependencies = [
#     {{ package = {{ name = "torch-npu" }}, dependencies = ["torch"] }},
#     {{ package = {{ name = "torch" }}, dependencies = {left_out} }},{of_folders}
# ]
# ///
"""
# uv has no variables for these options of a requirements file.
_IN_FILE = ("no-index", "no-binary", "only-binary")
_PIN_ON_TORCH = re.compile(r"([\w.-]+)\S* depends? on (torch|torch-npu)(?:\{[^}]*\})?((?:[<>=!]=?\d[\w.+*]*,?)*[\w*])")


class Recipe(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    python: str
    torch: str
    torch_npu: str
    packages: tuple[str, ...]
    # This names torch's build. "cpu" and "default" are demands, and "any" prefers the CPU build.
    build: str
    cpu_index: str
    # torch does not bring these along. Another package, or the user, may still ask for them.
    left_out: tuple[str, ...] = ()
    # These are the user's, from --with and --with-requirements.
    lines: tuple[Line, ...] = ()
    options: tuple[tuple[str, str], ...] = ()

    @property
    def named_packages(self) -> list[str]:
        return [*self.packages, *(line.text for line in self.lines if line.name and not line.is_constraint)]


class UnresolvableError(SetupError):
    """The requirements contradict each other, or no index has one of them."""

    def __init__(self, message: str, output: str) -> None:
        super().__init__(message)
        self.output = output


def with_lines(recipe: Recipe, lines: Sequence[Line]) -> Recipe:
    """An environment is named by its recipe, and where a line stands makes no other environment."""
    return replace(recipe, lines=tuple(replace(line, place="") for line in lines))


def _for_old_torch(torch: str) -> tuple[str, ...]:
    """Before 2.3, torch was built against numpy 1, and imports a part of setuptools that has since gone."""
    return ("numpy<2", "setuptools<70") if Version(torch) < Version("2.3") else ()


def _for_torchair(combination: Combination) -> tuple[str, ...]:
    """Some releases' torchair imports pkg_resources, which setuptools 82 lacks. From 2.11, torch has this pin."""
    # A file often has a lower bound that is meant for its build, which is no choice of a version.
    pins = (line.text for line in combination.requirements.lines if "==" in line.text or not line.place)
    is_chosen = any(re.match(r"setuptools(?![\w-])", text, re.IGNORECASE) for text in (*combination.packages, *pins))
    return ("setuptools<82",) if Version(combination.asked.torch) < Version("2.11") and not is_chosen else ()


def recipe_for(combination: Combination, device: DeviceName, cpu_index: str) -> Recipe:
    asked = combination.asked
    for_cann = python_requirements(asked.cann) if device is DeviceName.NPU else ()
    # torchair and npugraph_ex import protobuf, which every host with CANN has.
    for_cann = ("protobuf",) if device is DeviceName.DRY else for_cann
    for_torchair = _for_torchair(combination) if device.uses_torch_npu else ()
    recipe = Recipe(
        python=asked.python,
        torch=asked.torch,
        torch_npu=asked.torch_npu if device.uses_torch_npu else "",
        packages=(*REQUIREMENTS, *for_cann, *for_torchair, *_for_old_torch(asked.torch), *combination.packages),
        build={DeviceName.NPU: "cpu", DeviceName.CUDA: "default"}.get(device, "any"),
        cpu_index=cpu_index,
        # A dry run may get torch's CUDA build. Its triton would break torch.compile, and overwrite triton-ascend.
        left_out=("triton",) if device is DeviceName.DRY else (),
        options=combination.requirements.options,
    )
    return with_lines(recipe, combination.requirements.lines)


class TorchSource(NamedTuple):
    requirement: str
    # These pages of wheels are searched beside the user's indexes.
    pages: Sequence[str] = ()

    def variables(self, recipe: Recipe) -> dict[str, str]:
        """On the command line, the pages would replace the user's wheel folders."""
        variables = settings.uv_variables(recipe.options)
        places = filter(None, [variables.get("UV_FIND_LINKS"), *self.pages])
        return variables | {"UV_FIND_LINKS": ",".join(places)} if self.pages else variables


def torch_sources(recipe: Recipe) -> Iterator[TorchSource]:
    """Yields the ways to get torch, from the most to the least wanted."""
    if recipe.build == "default":
        yield TorchSource(f"torch==={recipe.torch}")
        return
    cpu_build = f"torch=={recipe.torch}+cpu"
    yield TorchSource(cpu_build)
    if recipe.cpu_index and not settings.pip_has_no_index() and "no-index" not in dict(recipe.options):
        from npucompat.environment.indexes.pages import package_page

        if page := package_page(recipe.cpu_index, "torch"):
            yield TorchSource(cpu_build, [page])
            if others := {package_page(recipe.cpu_index, name) for name in _COMPANIONS} - {"", page}:
                yield TorchSource(cpu_build, [page, *sorted(others)])
    default_is_for_cpu = platform.machine() != "x86_64" and Version(recipe.torch) < _CUDA_ON_ARM_TOO
    if recipe.build == "any" or default_is_for_cpu:
        yield TorchSource(f"torch=={recipe.torch},!={recipe.torch}+cpu")


def _never(names: Sequence[str]) -> str:
    return json.dumps([f"{name}; sys_platform == 'never'" for name in names])


def uv_arguments(recipe: Recipe, source: TorchSource, folder: Path) -> list[object]:
    """Writes uv's input into a private folder, and returns the arguments for `uv pip install`."""
    dependencies = [source.requirement]
    if recipe.torch_npu:
        dependencies.append(f"torch_npu=={recipe.torch_npu}")
    # The pins of the user's own project are the user's own, which the combination replaces.
    of_folders = "".join(
        f'\n#     {{ package = {{ name = "{name}" }}, dependencies = {_never(OF_THE_COMBINATION)} }},'
        for name in sorted({line.name for line in recipe.lines if line.folder})
    )
    script = _SCRIPT.format(
        dependencies=json.dumps(dependencies), left_out=_never(recipe.left_out), of_folders=of_folders
    )
    (folder / "combination.py").write_text(script)
    arguments: list[object] = ["-r", folder / "combination.py", *recipe.packages]
    switches = [
        f"--{name}" if name == "no-index" else f"--{name} {value}" for name, value in recipe.options if name in _IN_FILE
    ]
    for option, is_constraint, more in (("-r", False, switches), ("-c", True, [])):
        lines = [" ".join((line.text, *line.hashes)) for line in recipe.lines if line.is_constraint == is_constraint]
        if lines or more:
            (file := folder / f"with{option}.txt").write_text("\n".join([*more, *lines]), encoding="utf-8")
            arguments += [option, file]
    return arguments


def without_logins(recipe: Recipe, output: str) -> str:
    """uv may repeat a URL, and an index may repeat a login. A token can stand in a URL's path or query too."""
    urls = [value for _, value in recipe.options if "://" in value]
    urls += [url for line in recipe.lines for url in re.findall(r"\S+://\S+", line.text)]
    output = Redactor({f"url{index}": url for index, url in enumerate(urls)}).without_secrets(output)
    for host in {re.split(r"[/?#]", without_login(url).partition("://")[2])[0] for url in urls} - {""}:
        output = re.sub(rf"(?<=://{re.escape(host)})[/?][^\s`'\")]*", "/...", output)
    return output


def wrong_build(recipe: Recipe, environment: Path) -> str:
    """Returns why the installed builds do not fit the device or each other. It is empty if they do."""
    if any(environment.glob("lib/*/site-packages/torch/lib/libc10_cuda.so")):
        return f"An NPU needs {_missing_cpu_build('torch', recipe)}" if recipe.build == "cpu" else ""
    for name in _COMPANIONS:
        libraries = environment.glob(f"lib/*/site-packages/{name}/**/*.so")
        if any(b"libc10_cuda.so" in library.read_bytes() for library in libraries):
            return f"The CPU build of torch needs {_missing_cpu_build(name, recipe)}"
    return ""


def _missing_cpu_build(package: str, recipe: Recipe) -> str:
    return (
        f"the CPU build of {package}, and none was found for torch {recipe.torch}. Set cpu_index under [install] to a "
        "mirror of PyTorch's CPU index, or put the +cpu wheel in a find-links folder."
    )


def says_disk_is_full(output: str) -> bool:
    return any(f"(os error {code})" in " ".join(output.split()) for code in (errno.ENOSPC, errno.EDQUOT))


def summary(output: str) -> str:
    return textwrap.shorten(re.sub("^Using Python .*|[×│├╰─▶]", "", output), 700, break_on_hyphens=False)


class UnmetPin(NamedTuple):
    package: str
    needs: str
    has: str


def unmet_pin(recipe: Recipe, output: str) -> UnmetPin | None:
    """Finds, in uv's explanation, a package that needs another torch or torch_npu than the combination has."""
    for package, needed, pin in _PIN_ON_TORCH.findall(" ".join(output.split())):
        version = recipe.torch if needed == "torch" else recipe.torch_npu
        if version and not SpecifierSet(pin).contains(f"{version}+cpu", prereleases=True):
            return UnmetPin(package, f"{needed}{pin}", f"{needed}=={version}")
    return None


def failure(recipe: Recipe, outputs: Sequence[str]) -> SetupError:
    """Tells why an install failed, from what uv printed for each source of torch."""
    if UNRESOLVABLE not in outputs[-1]:
        return SetupError(f"The install failed: {summary(outputs[-1])}")
    as_asked = {canonicalize_name(Requirement(text).name): text for text in recipe.named_packages if "@" not in text}
    for output in outputs:
        if pin := unmet_pin(recipe, output):
            asked = as_asked.get(canonicalize_name(pin.package), pin.package)
            return UnresolvableError(
                f"{asked} needs {pin.needs}, but this combination has {pin.has}. "
                f"Ask for a version that fits, or choose another combination. uv says: {summary(output)}",
                output,
            )
    for package, version in (("torch_npu", recipe.torch_npu), ("torch", recipe.torch)):
        # `releases` does not know the indexes of a requirements file.
        if (
            version
            and not recipe.options
            and version not in (near := releases.nearest(package, version, recipe.python))
        ):
            hint = f"The nearest versions that do: {', '.join(near)}." if near else "No other version has, either."
            return SetupError(
                f"{package} {version} does not exist for Python {recipe.python} on {platform.machine()}. {hint}"
            )
    # A source that had the build of torch tells more than one that did not.
    for output in outputs:
        if not lacks_torch(output):
            return UnresolvableError(f"The install failed: {summary(output)}", output)
    if recipe.build == "cpu":
        return SetupError(f"An NPU needs {_missing_cpu_build('torch', recipe)}")
    return SetupError(f"The install failed: {summary(outputs[-1])}")


def lacks_torch(output: str) -> bool:
    return bool(re.search(r"no\s+versions?\s+of\s+torch[=\s]|torch\s+was\s+not\s+found", output))
