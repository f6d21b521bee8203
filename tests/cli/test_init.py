"""`npucompat init`, and the CI pipelines that it writes."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest
import yaml
from support.commands import ROOT, npucompat, run
from support.records import case, run_of

from npucompat.matrix.reader import read_matrix
from npucompat.model.job import Extras
from npucompat.model.records import Selection, judging_version_for
from npucompat.plan.cache import suite_hash
from npucompat.results.files import write_run


def test_init_replaces_nothing(tmp_path):
    (tmp_path / "matrix.toml").write_text('[[combination]]\ntorch_npu = "2.8.0"\npython = "3.11"\n')
    npucompat("init", cwd=tmp_path)
    (entry,) = json.loads(npucompat("list", "--json", cwd=tmp_path).stdout)
    assert entry["image"] == "quay.io/ascend/cann:8.3.rc1-910b-ubuntu22.04-py3.11"


@pytest.mark.parametrize("options", [["--hardware"], ["--source", "git+https://example.org/npucompat"]])
def test_the_options_of_a_pipeline_are_refused_without_one(tmp_path, options):
    assert "Add --ci" in npucompat("init", *options, cwd=tmp_path, expect=2).stderr
    assert not any(tmp_path.iterdir())


def test_nox_prints_no_control_character_from_the_matrix(tmp_path):
    npucompat("init", cwd=tmp_path)
    (tmp_path / "matrix.toml").write_text("\x1b[2Jtorch")
    told = run([sys.executable, "-m", "nox", "--nocolor", "-s", "matrix"], tmp_path, expect=2).stderr
    assert "[2Jtorch" in told and "\x1b" not in told


def test_only_images_that_are_known_to_exist_are_named(tmp_path):
    (tmp_path / "matrix.toml").write_text(
        '[[combination]]\ntorch_npu = "2.9.0"\ncann = ["8.5.0", "8.0.0"]\npython = "3.12"\nsoc = "310P3"\n'
    )
    images = [entry["image"] for entry in json.loads(npucompat("list", "--json", cwd=tmp_path).stdout)]
    assert images == ["quay.io/ascend/cann:8.5.0-310p-ubuntu22.04-py3.11", "python:3.12"]
    told = npucompat("init", "--ci", "github", "--hardware", cwd=tmp_path).stdout
    assert "which is Ascend310P3" in told and "is known for torch2.9.0-npu2.9.0-cann8.0.0-py3.12-310P3." in told
    jobs = yaml.safe_load((tmp_path / ".github/workflows/npucompat.yml").read_text())["jobs"]
    assert [job["timeout-minutes"] for job in jobs.values()] == [15, 720, 15]


@pytest.mark.parametrize("options", [[], ["--hardware"], ["--source", "git+ssh://git@example.org/npucompat"]])
def test_the_github_workflow_passes_actionlint(tmp_path, options):
    if not shutil.which("actionlint") and not os.environ.get("CI"):
        pytest.skip("actionlint is not on PATH")
    npucompat("init", "--ci", "github", *options, cwd=tmp_path)
    assert run(["actionlint", *(tmp_path / ".github/workflows").iterdir()], tmp_path).stdout == ""


def test_the_gitlab_pipeline_has_a_job_for_each_combination_without_a_result(tmp_path):
    npucompat("init", "--ci", "gitlab", "--hardware", "--source", "git+https://example.org/npucompat", cwd=tmp_path)
    pipeline = yaml.safe_load((tmp_path / ".gitlab-ci.yml").read_text())

    def images():
        script, path = "\n".join(pipeline["list"]["script"]), f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        run(["sh", "-ec", script], tmp_path, {"PATH": path})
        jobs = yaml.safe_load((tmp_path / "jobs.yml").read_text()).values()
        return [job["image"].split(":")[1][:5] for job in jobs if job.get("extends") == ".measure"]

    assert images() == ["8.5.0", "9.0.0"]
    suite = suite_hash(Extras())
    for combination, selection in zip(read_matrix(tmp_path / "matrix.toml").combinations, [(), ("sin",)], strict=True):
        stored = run_of("2.9.0", case("sin/out/float32/a"), suite=suite, judging_version=judging_version_for("npu"))
        stored.asked, stored.selection = combination.asked, Selection(ops=selection)
        write_run(tmp_path / f"results/{combination.id}.result.json", stored)
    assert images() == ["9.0.0"]
    assert [pipeline[job]["timeout"] for job in (".measure", "pages")] == ["12h", "15m"]
    assert pipeline["pages"]["artifacts"]["paths"] == ["public"] and pipeline["variables"]["NPUCOMPAT_SOURCE"].endswith(
        "/npucompat"
    )


def test_the_github_workflow_is_scheduled_and_keeps_its_results(tmp_path):
    npucompat("init", "--ci", "github", cwd=tmp_path)
    workflow = yaml.safe_load((tmp_path / ".github/workflows/npucompat.yml").read_text())
    steps = [step for job in workflow["jobs"].values() for step in job["steps"]]
    *restored, saved = [step["with"] for step in steps if "actions/cache/" in step.get("uses", "")]
    # YAML reads the key `on` as true.
    assert workflow[True]["schedule"] and len(restored) == 2
    assert all(saved["key"].startswith(one["restore-keys"]) and one["path"] == saved["path"] for one in restored)
    assert any(f"--missing {saved['path']} --limit 256" in step.get("run", "") for step in steps)


@pytest.mark.parametrize("ci", ["github", "gitlab"])
def test_the_job_for_pull_requests_checks_the_command_and_then_the_users_tests(tmp_path, ci):
    """The job's script runs here, with an `npucompat` that notes each check and fails the first."""
    (tmp_path / "requirements.txt").touch()
    npucompat("init", "--ci", ci, "--", "python", "train.py", "--name", "a b", cwd=tmp_path)
    with (tmp_path / "matrix.toml").open("a") as matrix:
        matrix.write('[suite]\ntests = "noxfile.py"\n')
    if ci == "github":
        workflow = yaml.safe_load((tmp_path / ".github/workflows/npucompat-check.yml").read_text())
        script, variables = workflow["jobs"]["check"]["steps"][-1]["run"], workflow["env"]
    else:
        job = yaml.safe_load((tmp_path / ".gitlab-ci.yml").read_text())["check"]
        script, variables = job["script"][0], job["variables"]
    stand_in = 'npucompat() { if [ $1 = list ]; then python -m npucompat "$@"; else echo "$@"; [ $8 = --own ]; fi; }'
    variables |= {"GITHUB_STEP_SUMMARY": "summary", "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    told = run(["sh", "-ec", f"{stand_in}\n{script}"], tmp_path, variables, expect=1).stdout
    check = "check torch2.9.0-npu2.9.0-cann8.5.0 torch2.9.0-npu2.9.0.post2-cann9.0.0 --device dry --format md"
    assert told.splitlines() == [
        f"{check} --with-requirements requirements.txt -- sh -c python train.py --name 'a b'",
        f"{check} --own",
    ]


def test_a_command_with_a_secret_is_not_written(tmp_path):
    done = npucompat("init", "--ci", "github", "--", "python", "a.py", "--token", "s3cr3t99", cwd=tmp_path, expect=2)
    assert "s3cr3t" not in done.stderr and not any(tmp_path.iterdir())


PIPELINES = {"github": ".github/workflows/npucompat.yml", "gitlab": ".gitlab-ci.yml"}


def all_that_init_gives(folder, ci, *options, env=None):
    done = npucompat("init", "--ci", ci, *options, cwd=folder, env=env)
    return done.stdout + done.stderr + (folder / PIPELINES[ci]).read_text()


@pytest.mark.parametrize("ci", PIPELINES)
@pytest.mark.parametrize(
    "source",
    [
        "https://user:s3cr3t@example.org/npucompat.whl",
        "git+https://s3cr3t@example.org/npucompat@v1",
        "npucompat @ git+https://user:a/s3cr3t@example.org/npucompat",
        "git+ssh://git:s3cr3t@example.org/npucompat",
        "https://example.org/npucompat.whl?private_token=s3cr3t",
        "user:s3cr3t@example.org/npucompat",
    ],
)
def test_a_token_is_neither_written_nor_echoed(tmp_path, ci, source):
    given = all_that_init_gives(tmp_path, ci, "--source", source)
    assert "s3cr3t" not in given and f"{'secret' if ci == 'github' else 'masked CI variable'} NPUCOMPAT_SOURCE" in given


@pytest.mark.parametrize(
    ("url", "written"),
    [
        ("https://example.org/n", True),
        ("https://u:s3cr3t@example.org/n", False),
        ("https://example.org/n?s3cr3t", False),
    ],
)
def test_the_url_that_npucompat_came_from_is_written_only_without_a_token(tmp_path, url, written):
    (info := tmp_path / "site/npucompat-0.1.0.dist-info").mkdir(parents=True)
    (info / "direct_url.json").write_text(json.dumps({"url": url, "vcs_info": {"vcs": "git", "commit_id": "abc"}}))
    given = all_that_init_gives(tmp_path, "gitlab", env={"PYTHONPATH": f"{info.parent}:{ROOT / 'src'}"})
    assert "s3cr3t" not in given and ("git+https://example.org/n@abc" in given) == written


@pytest.mark.parametrize(
    "source",
    [
        "git+ssh://git@example.org:2222/npucompat@v1",
        "git+https://example.org:8443/npucompat@v1#subdirectory=tool",
        "git+https://gitlab-ci-token:${CI_JOB_TOKEN}@example.org/npucompat",
        "wheels/npucompat-0.1.0-py3-none-any.whl",
    ],
)
def test_a_source_without_a_secret_is_written(tmp_path, source):
    assert source in all_that_init_gives(tmp_path, "gitlab", "--source", source)


@pytest.mark.parametrize("source", ["https://user:s3cr3t@example.org/n.whl", "git+ssh://git@example.org/npucompat"])
def test_only_the_github_steps_that_install_see_the_secret(tmp_path, source):
    npucompat("init", "--ci", "github", "--source", source, cwd=tmp_path)
    text = (tmp_path / PIPELINES["github"]).read_text()
    steps = [step for job in yaml.safe_load(text)["jobs"].values() for step in job["steps"]]
    installs = [step["env"]["NPUCOMPAT_SOURCE"] for step in steps if "pip install" in step.get("run", "")]
    assert len(installs) == text.count("secrets.") == 3
    assert all(value.startswith("${{ secrets.NPUCOMPAT_SOURCE ||") for value in installs)
