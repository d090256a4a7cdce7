"""The memory limits of control groups, simulated in a temporary directory."""

import pytest

from deepbelief.exceptions import InputError
from deepbelief.utils import cgroup_memory
from deepbelief.utils.resource_limits import check_available_memory

VERSION_1_FILES = {
    "memory/memory.limit_in_bytes": "500000000\n",
    "memory/memory.usage_in_bytes": "400000000\n",
    "memory/memory.stat": "total_rss 300000000\ntotal_inactive_file 100000000\n",
}
VERSION_2_FILES = {
    "job/memory.max": "500000000\n",
    "job/memory.current": "400000000\n",
    "job/memory.stat": "anon 300000000\nactive_file 40000000\ninactive_file 60000000\n",
    "job/step/memory.max": "max\n",
    "job/step/memory.current": "1000\n",
    "job/step/memory.stat": "anon 1000\n",
}


@pytest.mark.parametrize(
    ("membership", "cgroup_files"),
    [("5:cpu:/\n4:memory:/docker/a\n0::/\n", VERSION_1_FILES), ("0::/job/step\n", VERSION_2_FILES)],
    ids=["version_1", "version_2"],
)
def test_cgroup_limit_bounds_available_memory(tmp_path, monkeypatch, membership, cgroup_files):
    for name, content in {"cgroup": membership, **cgroup_files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    monkeypatch.setattr(cgroup_memory, "_MEMBERSHIP_PATH", tmp_path / "cgroup")
    monkeypatch.setattr(cgroup_memory, "_MOUNT_DIRECTORY", tmp_path)
    check_available_memory(190e6, "Training")
    with pytest.raises(InputError, match=r"only 0\.2 GB is available"):
        check_available_memory(210e6, "Training")
