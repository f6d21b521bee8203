"""npucompat init: writes starter files. It never replaces one."""

import argparse
import importlib.metadata
import json
import re
import shlex
from pathlib import Path

import jinja2

from npucompat.environment.indexes.releases import published
from npucompat.errors import InputError
from npucompat.matrix.images import vendor_image
from npucompat.matrix.model import Matrix
from npucompat.matrix.reader import read_matrix
from npucompat.model.privacy import Redactor

_TEMPLATES = Path(__file__).parents[1] / "templates"
_PIPELINES = {"github": Path(".github/workflows/npucompat.yml"), "gitlab": Path(".gitlab-ci.yml")}
_GITHUB_CHECK = Path(".github/workflows/npucompat-check.yml")
_USUAL_COMMAND = "python -m pytest"
_SECRET_STORES = {"github": "repository secret", "gitlab": "masked CI variable"}
# This finds a query, a login other than ssh's user, and a password, which may hold a slash and is no port.
_MAY_BE_SECRET = re.compile(r"\?|(?<!ssh)://[^/]*@|(?:^|://)[^/@:\[]*:(?!//|\d+/)[^@]*@")
_PASSWORD_FROM_CI = re.compile(r"(?<=://)[\w.-]+:\$(?:\{\w+\}|[A-Z_]+)@")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = f"With --ci, a job checks each pull request with `{_USUAL_COMMAND}`, or with what follows --."
    parser.add_argument(
        "--ci", type=str.lower, choices=_PIPELINES, help="also write a pipeline that publishes the grid to Pages"
    )
    parser.add_argument(
        "--hardware",
        action="store_true",
        help="with --ci: measure on your NPU runners, in the vendor's CANN containers",
    )
    parser.add_argument(
        "--source", metavar="URL", help="with --ci: where pip gets npucompat; default: the git URL that it came from"
    )


def _own_source() -> str:
    """Returns where this npucompat came from, if any runner can reach that repository. npucompat is on no registry."""
    origin = json.loads(importlib.metadata.distribution("npucompat").read_text("direct_url.json") or "{}")
    if "vcs_info" not in origin or not origin["url"].startswith("https://") or _MAY_BE_SECRET.search(origin["url"]):
        return ""
    return f"git+{origin['url']}@{origin['vcs_info']['commit_id']}"


def _write(path: Path, content: str) -> None:
    if path.exists():
        print(f"{path} is there already, and was left as it is.")
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content, encoding="utf-8")
    print(f"Wrote {path}.")


def _explain_images(matrix: Matrix) -> None:
    with_cann = [entry.asked for entry in matrix.combinations if entry.asked.cann]
    if with_cann:
        chips = ", ".join(dict.fromkeys(asked.soc for asked in with_cann))
        print(f"The container images follow `soc` in matrix.toml, which is {chips}. It must be your runners' chip.")
    if without := [asked.id for asked in with_cann if not vendor_image(asked)]:
        print(
            f"No image of the vendor's is known for {', '.join(without)}. CANN is installed in a plain one, once "
            "accept_cann_licence is true under [install]."
        )


def _check_job(program: list[str]) -> dict[str, str]:
    """Returns what the job for pull requests runs, and with which packages."""
    command = shlex.join(program) or _USUAL_COMMAND
    if Redactor().without_secrets(command) != command:
        raise InputError("The command seems to hold a secret, and would be written to a file. Pass it in a variable.")
    found = next((name for name in ("requirements.txt", "pyproject.toml") if Path(name).is_file()), "")
    return {"command": command, "requirements": found and f" --with-requirements {found}"}


def run(args: argparse.Namespace) -> int:
    if (args.hardware or args.source or args.program) and not args.ci:
        raise InputError("--hardware, --source and a command describe a pipeline. Add --ci github or --ci gitlab.")
    job = _check_job(args.program)
    for name, starter in (("matrix.toml", "starter.toml"), ("noxfile.py", "noxfile.py")):
        _write(Path(name), (_TEMPLATES / starter).read_text(encoding="utf-8"))
    if args.ci:
        # The pipelines have braces of their own.
        templates = jinja2.Environment(
            loader=jinja2.FileSystemLoader(_TEMPLATES),
            variable_start_string="<<",
            variable_end_string=">>",
            trim_blocks=True,
            keep_trailing_newline=True,
        )
        private = args.source and _MAY_BE_SECRET.search(_PASSWORD_FROM_CI.sub("", args.source))
        source = "" if private else args.source or _own_source()
        # The pipelines list the combinations when they run. Here they serve only to tell of the images.
        matrix = read_matrix(None, published if args.hardware else None)
        template = templates.get_template(f"{args.ci}.yml.jinja")
        _write(_PIPELINES[args.ci], template.render(hardware=args.hardware, source=source, **job))
        if args.ci == "github":
            _write(_GITHUB_CHECK, templates.get_template("github-check.yml.jinja").render(source=source, **job))
        print(f"Each pull request is checked with `{job['command']}`. To change that, edit COMMAND in the pipeline.")
        store = f"the {_SECRET_STORES[args.ci]} NPUCOMPAT_SOURCE"
        if private:
            print(f"--source has a login or a query, so it was not written. Put the whole URL in {store}.")
        elif not source:
            print(f"Set {store} to a git+https URL of npucompat, or to a wheel in your repository.")
        if args.ci == "gitlab":
            print("To give new releases their columns, add a schedule under Build > Pipeline schedules.")
        if args.hardware:
            _explain_images(matrix)
    print("Next: npucompat matrix. On a new Ascend host, npucompat smoke proves the set-up first.")
    return 0
