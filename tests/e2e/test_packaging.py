"""The wheel, the container files and the settings' documentation, held against the code."""

import email
import json
import re
import subprocess
import sys
import zipfile

import pytest
import typer.main
import yaml

from kerneljudge.settings import Settings
from kerneljudge_cli.app import app
from kerneljudge_sandbox.adapters.backends.registry import BACKENDS
from tests.support.harness import ROOT

VARIABLES = {f"KERNELJUDGE_{name.upper()}" for name in Settings.model_fields}


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    subprocess.run([sys.executable, "-P", "-m", "build", "--no-isolation", "-o", folder, ROOT], check=True)
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        yield wheel


@pytest.fixture(scope="module")
def needs(wheel):
    metadata = wheel.read(next(name for name in wheel.namelist() if name.endswith("METADATA")))
    return email.message_from_bytes(metadata).get_all("Requires-Dist")


def test_a_wheel_built_from_the_sdist_has_every_source_file(wheel):
    folders = [ROOT / name for name in ("kerneljudge", "api", "worker", "sandbox", "problems", "cli")]
    kinds = (".py", ".html", ".css", ".js", ".svg", ".h", ".cpp", ".typed")
    sources = {
        str(p.relative_to(folder)) for folder in folders for p in folder.rglob("*") if p.suffix in kinds
    }
    assert {name for name in wheel.namelist() if name.endswith(kinds)} == sources


def test_only_the_worker_extra_brings_torch(needs):
    heavy = [need for need in needs if re.match("torch|triton|cuda|numpy", need)]
    assert sorted(need.partition("extra == ")[2] for need in heavy) == ["'cuda-core'", *["'worker'"] * 4]


def test_each_back_end_has_its_extra_and_its_example(wheel, needs):
    for backend in BACKENDS:
        assert any(need.startswith(backend.package) and need.endswith(f"'{backend.extra}'") for need in needs)
        assert (
            not backend.example
            or f"kerneljudge_problems/examples/swiglu/{backend.example}.py" in wheel.namelist()
        )


def test_the_containers_use_only_commands_and_settings_that_exist():
    names = ("Dockerfile", "docker-compose.yml", "deploy/compose.yml", "deploy/kubernetes.yml")
    dockerfile, *composed, cluster = texts = [(ROOT / name).read_text() for name in names]
    commands = [json.loads(text) for text in re.findall(r"^CMD (.*)", dockerfile, re.M)]
    services = [service for text in composed for service in yaml.safe_load(text)["services"].values()]
    commands += [service["command"] for service in services if "build" in service]
    pods = [
        one["spec"]["template"]["spec"] for one in yaml.safe_load_all(cluster) if one["kind"] == "Deployment"
    ]
    commands += [own["args"] for pod in pods for own in pod["containers"] if "kerneljudge" in own["image"]]
    assert len(commands) == 8
    for name, *arguments in commands:
        typer.main.get_command(app).commands[name].make_context(name, arguments)
    assert set(re.findall(r"KERNELJUDGE_\w+", "".join(texts))) <= VARIABLES


def test_each_image_ends_as_an_ordinary_user_with_a_health_check():
    _, _, *images = (ROOT / "Dockerfile").read_text().split("FROM ")
    assert [re.findall(r"^USER (\w+)", image, re.M) for image in images] == [["10001"], ["10001"]]
    assert all("HEALTHCHECK" in image for image in images)


def test_the_docs_list_every_setting():
    assert (
        set(re.findall(r"^\| `(KERNELJUDGE_\w+)`", (ROOT / "docs/reference/settings.md").read_text(), re.M))
        == VARIABLES
    )
