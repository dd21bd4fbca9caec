"""What happens where llama-server is missing."""

import shutil
import subprocess
from pathlib import Path

import pytest

from tests import llama


@pytest.mark.parametrize(("required", "outcome"), [("", pytest.skip.Exception), ("1", pytest.fail.Exception)])
def test_its_tests_skip_unless_it_is_required(monkeypatch, required, outcome):
    monkeypatch.setattr(llama, "find_llama_server", lambda: None)
    monkeypatch.setenv("TOPLA_REQUIRE_LLAMA_SERVER", required)
    with pytest.raises((pytest.skip.Exception, pytest.fail.Exception), match="install_llama_server") as raised:
        llama.require_llama_server()
    assert raised.type is outcome


def test_the_installer_needs_micromamba_only_if_the_program_is_missing(tmp_path):
    for folder in ("scripts", "bin", ".tools/llama/bin"):
        (tmp_path / folder).mkdir(parents=True)
    script = shutil.copy(Path(__file__).parents[2] / "scripts" / "install_llama_server.sh", tmp_path / "scripts")
    (tmp_path / "bin" / "dirname").symlink_to(shutil.which("dirname"))

    def install():
        return subprocess.run([script], env={"PATH": str(tmp_path / "bin")}, capture_output=True, text=True)

    refused = install()
    assert refused.returncode == 1
    assert "micromamba" in refused.stderr
    (tmp_path / ".tools/llama/bin/llama-server").touch(mode=0o755)
    assert install().returncode == 0
