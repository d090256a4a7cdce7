import shlex
import sys

import pytest

from deepbelief.cli import main
from deepbelief.engine.registry import get_engine


@pytest.fixture(
    params=[
        "cpu",
        pytest.param("torch:cpu", marks=pytest.mark.torch),
        pytest.param("cuda", marks=pytest.mark.torch),
    ]
)
def device(request):
    """Parametrize a test over the devices of all engines."""
    if request.param != "cpu":
        torch = pytest.importorskip("torch")
        if request.param == "cuda" and not torch.cuda.is_available():
            pytest.skip("CUDA is not available")
    return request.param


@pytest.fixture
def engine(device):
    return get_engine(device)


@pytest.fixture
def run_command(tmp_path, monkeypatch, capsys):
    """Change to an empty directory, and return a function that runs a command in this process.

    The function asserts that the exit code equals `expected_exit_code`, unless that is None. It
    returns stderr if `expected_exit_code` is nonzero, else stdout, and stores stderr in its
    `messages` attribute.
    """
    monkeypatch.chdir(tmp_path)

    def run_in_process(command_line, expected_exit_code=0):
        monkeypatch.setattr(sys, "argv", ["deepbelief", *shlex.split(command_line)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        stdout, stderr = capsys.readouterr()
        run_in_process.messages = stderr
        if expected_exit_code is not None:
            assert exit_info.value.code == expected_exit_code, stderr
        return stderr if expected_exit_code else stdout

    return run_in_process


def pytest_make_parametrize_id(val):
    """Return a fixed id for bytes: archives contain timestamps, and xdist requires stable ids."""
    return "bytes" if isinstance(val, bytes) else None
