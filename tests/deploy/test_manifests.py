import json
import re
import subprocess
import tomllib
from pathlib import Path

import kubernetes_validate
import yaml
from typer.main import get_command

from gyrec.cli import app
from gyrec.config.layers import gather, resolve

DEPLOY = Path(__file__).parents[2] / "deploy"


def parsed(arguments):
    name, *rest = arguments
    return get_command(app).commands[name].make_context(name, rest).params


def test_the_kubernetes_manifests_fit_their_schemas_and_gyrec():
    manifests = {one["kind"]: one for one in yaml.safe_load_all((DEPLOY / "kubernetes.yml").read_text())}
    for manifest in manifests.values():
        kubernetes_validate.validate(manifest, kubernetes_validate.latest_version(), strict=True)
    assert resolve(tomllib.loads(manifests["ConfigMap"]["data"]["gyrec.toml"])).kafka.protocol == "SASL_SSL"
    assert parsed(manifests["Deployment"]["spec"]["template"]["spec"]["containers"][0]["args"])["standby"]


def test_threads_follow_the_pods_cpu_request(monkeypatch):
    manifests = {one["kind"]: one for one in yaml.safe_load_all((DEPLOY / "kubernetes.yml").read_text())}
    [container] = manifests["Deployment"]["spec"]["template"]["spec"]["containers"]
    container["env"].remove({"name": "POLARS_MAX_THREADS", "value": "1"})  # as `run` sets it for itself
    for variable in container["env"]:
        assert variable["valueFrom"]["resourceFieldRef"] == {"resource": "requests.cpu"}
        monkeypatch.setenv(variable["name"], "7")
    assert resolve(gather()).compute.cores == 7


def test_the_compose_file_names_real_files_options_and_settings(monkeypatch):
    services = yaml.safe_load((DEPLOY / "compose.yml").read_text())["services"]
    mounts = [volume.split(":")[0] for service in services.values() for volume in service.get("volumes", [])]
    assert [(DEPLOY / mount).is_file() for mount in mounts if mount.startswith(".")] == [True] * 5
    assert parsed(services["gyrec"]["command"])["host"] == "0.0.0.0"
    for name, value in services["gyrec"]["environment"].items():
        monkeypatch.setenv(name, value)
    assert resolve(gather()).kafka.dead_letters
    subprocess.run(["promtool", "check", "config", "--syntax-only", DEPLOY / "prometheus.yml"], check=True)


def test_the_image_installs_real_extras_and_runs_a_real_command():
    text = (DEPLOY / "Dockerfile").read_text()
    project = tomllib.loads((DEPLOY.parent / "pyproject.toml").read_text())["project"]
    assert set(re.search(r"/src\[(.*)\]", text)[1].split(",")) <= set(project["optional-dependencies"])
    assert str(parsed(json.loads(re.search(r"^CMD (.*)", text, re.M)[1]))["store"]) == "/data/store"
