"""Finding the GPUs, with a stand-in for NVIDIA's management library."""

import json
import os
from types import SimpleNamespace
from unittest import mock

import pynvml
import pytest
from typer.testing import CliRunner

from kerneljudge import KernelJudgeError
from kerneljudge.settings import Settings
from kerneljudge_cli.app import app
from kerneljudge_cli.local import workers
from kerneljudge_worker.device import requirements
from kerneljudge_worker.device.nvml import Gpu, choose_devices
from kerneljudge_worker.evaluation.judge import Judge
from tests.support.harness import evaluate
from tests.support.kernels import submission


def raising(code):
    return mock.Mock(side_effect=pynvml.NVMLError(code))


@pytest.fixture
def nvml(monkeypatch, tmp_path):
    """Eight cards, whose device files are numbered the other way round."""
    state = SimpleNamespace(lost=set(), driver="580.65.06", mode=pynvml.NVML_COMPUTEMODE_DEFAULT)
    answers = {
        "Init": lambda: None,
        "DeviceGetCount": lambda: 8,
        "DeviceGetHandleByIndex": lambda n: (
            raising(pynvml.NVML_ERROR_GPU_IS_LOST)() if n in state.lost else n
        ),
        "DeviceGetHandleByUUID": str,
        "DeviceGetCudaComputeCapability": lambda _: (9, 0),
        "DeviceGetUUID": lambda n: f"GPU-{n}abc",
        "DeviceGetName": lambda _: "NVIDIA H100",
        "DeviceGetMinorNumber": lambda n: 7 - n,
        "DeviceGetComputeMode": lambda _: state.mode,
        "DeviceGetMemoryInfo": lambda _: SimpleNamespace(total=80 << 30, free=80 << 30),
        "SystemGetDriverVersion": lambda: state.driver,
    }
    for name, answer in answers.items():
        monkeypatch.setattr(pynvml, f"nvml{name}", answer)
    monkeypatch.setattr("kerneljudge_worker.device.nvml._DEVICES", tmp_path)
    monkeypatch.setattr(requirements, "_cuda_of_torch", lambda: "13.0")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return state


def indices():
    return [gpu and int(gpu.uuid[4]) for gpu in choose_devices("auto")]


def test_a_lost_card_is_named_and_the_others_work(nvml, caplog):
    nvml.lost = {3}
    assert indices() == [0, 1, 2, 4, 5, 6, 7]
    assert "GPU 3 does not work: GPU is lost" in caplog.text
    nvml.lost = set(range(8))
    with pytest.raises(KernelJudgeError, match=r"GPU 0 does not work.*--device cpu"):
        indices()
    nvml.lost = set()
    assert indices() == list(range(8))


@pytest.mark.parametrize(
    ("code", "words"),
    [
        (pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH, "version mismatch"),
        (pynvml.NVML_ERROR_DRIVER_NOT_LOADED, "Driver Not Loaded"),
        (pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, "Library Not Found"),
    ],
)
def test_a_broken_driver_never_makes_a_cpu_worker_unasked(nvml, monkeypatch, tmp_path, code, words):
    (tmp_path / "nvidia0").touch()
    monkeypatch.setattr(pynvml, "nvmlInit", raising(code))
    with pytest.raises(KernelJudgeError, match=words):
        indices()
    assert choose_devices("cpu") == [None]
    ran = CliRunner().invoke(app, ["doctor", "--json"])
    (gpu,) = [finding for finding in json.loads(ran.stdout)["findings"] if finding["name"] == "GPU"]
    assert (ran.exit_code, words in gpu["detail"]) == (1, True)


def test_a_host_with_no_driver_at_all_uses_its_cpu(nvml, monkeypatch):
    monkeypatch.setattr(pynvml, "nvmlInit", raising(pynvml.NVML_ERROR_LIBRARY_NOT_FOUND))
    assert indices() == [None]


@pytest.mark.parametrize(
    ("visible", "expected"), [("1,1", [1]), ("2, GPU-2a,0", [2, 0]), ("", [None]), ("-1", [None])]
)
def test_each_visible_card_gets_one_worker(nvml, monkeypatch, visible, expected):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert indices() == expected


@pytest.mark.parametrize(
    ("visible", "words"), [("MIG-1234", "a whole GPU"), ("8", "names 8"), ("a", "names a")]
)
def test_a_name_of_no_whole_card_is_an_error(nvml, monkeypatch, visible, words):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    with pytest.raises(KernelJudgeError, match=words):
        indices()


@pytest.mark.parametrize("name", ["8.0", "8.9", "9.0a", "10.0a", "10.3a", "11.0a", "12.0a", "12.1a"])
def test_a_chips_own_instructions_are_allowed_from_hopper_on(name):
    assert Gpu("", "", tuple(map(int, name.rstrip("a").split("."))), "").architecture == name


def test_an_old_driver_an_exclusive_card_and_a_torch_without_cuda_are_named(nvml, monkeypatch):
    def obstacle():
        return requirements.gpu_obstacle(choose_devices("cuda")[0])

    assert obstacle() is None
    nvml.driver = "570.1"
    assert "driver 580 or later, and this is 570.1" in obstacle()
    monkeypatch.setattr(requirements, "_cuda_of_torch", lambda: "12.8")
    assert obstacle() is None
    nvml.mode = pynvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS
    assert "exclusive compute mode" in obstacle()
    monkeypatch.setattr(requirements, "_cuda_of_torch", lambda: None)
    assert "without CUDA" in obstacle()


def test_a_host_without_landlock_is_told_what_it_would_give_up(monkeypatch):
    monkeypatch.setattr("kerneljudge_worker.device.processes.landlock_abi", lambda: 0)
    monkeypatch.setattr("kerneljudge_worker.device.processes.Launcher", mock.Mock())
    with pytest.raises(KernelJudgeError, match=r"Linux 5\.13.*every file.*MIN_SANDBOX=rlimits,seccomp"):
        Judge(Settings(), None)


def test_the_workers_of_a_host_share_its_cores(nvml, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(48))
    monkeypatch.setattr(os, "cpu_count", lambda: 48)
    monkeypatch.setattr("psutil.virtual_memory", lambda: mock.Mock(total=1 << 40))
    monkeypatch.setattr("kerneljudge_worker.host_share._settings", lambda *_: [])
    with mock.patch.object(workers, "start_child") as start:
        workers.Workers(Settings(), choose_devices("auto"))
    assert [call.args[1]["KERNELJUDGE_CONCURRENCY"] for call in start.call_args_list] == ["6"] * 8


def test_a_submission_can_open_its_own_cards_file_and_no_others(nvml, judge, tmp_path, monkeypatch):
    names = ["nvidiactl", "nvidia-uvm", "nvidia5", "nvidia2", "nvidia55", "nvidia-modeset"]
    for name in names:
        (tmp_path / name).touch()
    policy = judge._processes._policy
    files = {"gpu_files": choose_devices("auto")[2].device_files}
    monkeypatch.setattr(judge._processes, "_policy", lambda layers: policy(layers).model_copy(update=files))
    opened = [
        evaluate(judge, submission(top=f"open('{tmp_path / name}', 'r+')")).is_accepted for name in names
    ]
    assert opened == [True] * 3 + [False] * 3


def test_under_wsl2_the_card_is_reached_through_dxg(nvml, tmp_path, monkeypatch):
    (tmp_path / "dxg").touch()
    monkeypatch.setattr(pynvml, "nvmlDeviceGetMinorNumber", raising(pynvml.NVML_ERROR_NOT_SUPPORTED))
    assert tmp_path / "dxg" in choose_devices("auto")[0].device_files
