"""`build-support`, which builds the support library without a GPU or a sandbox."""

from kerneljudge.settings import Settings
from kerneljudge_worker.builds.support_library import SupportLibrary
from tests.support.harness import run_command


def test_it_says_where_the_library_is():
    run = run_command("build-support", CUDA_VISIBLE_DEVICES="")
    folder = SupportLibrary(Settings()).folder
    assert (run.returncode, str(folder) in run.stdout, folder.is_dir()) == (0, True, True), run.stderr


def test_it_fails_with_the_reason(tmp_path):
    (tmp_path / "file").touch()
    run = run_command("build-support", KERNELJUDGE_SUPPORT_DIR=str(tmp_path / "file" / "support"))
    assert (run.returncode, run.stdout) == (2, "")
    assert f"could not be built: {tmp_path}/file/support cannot be written to" in run.stderr
