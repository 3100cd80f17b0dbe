"""The thread count follows the affinity and the control groups, which are made-up folders here."""

import pytest

from agog.backend.system import cores
from agog.runtime import context


def version1(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": f"{quota}\n", f"{folder}/cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("memberships", "system", "root", "files", "least"),
    [
        ("0::/", "cgroup2", "/", {"cpu.max": "200000 100000\n"}, 2),
        ("0::/", "cgroup2", "/", {"cpu.max": "max 100000\n"}, None),
        ("0::/", "cgroup2", "/", {"cpu.max": "5000 100000\n"}, 1),
        ("0::/", "cgroup2", "/", {"cpu.max": "nonsense"}, None),
        ("0::/a/b", "cgroup2", "/", {"a/cpu.max": "250000 100000", "a/b/cpu.max": "800000 100000"}, 3),
        ("0::/a", "cgroup2", "/", {"a/cpu.max": "max 100000", "b/cpu.max": "100000 100000"}, None),
        ("4:cpu,cpuacct:/a\n3:cpuset:/b\n0::/b", "cgroup", "/", version1("a", 400000) | version1("b", 1), 4),
        ("4:cpu:/docker/1f", "cgroup", "/docker/1f", version1(".", 150000), 2),
        ("4:cpu:/", "cgroup", "/", version1(".", -1), None),
        ("", "cgroup", "/", version1(".", 100000), None),
    ],
)
def test_quotas(tmp_path, memberships, system, root, files, least):
    mounted = tmp_path / "groups"
    for name, text in files.items():
        (mounted / name).parent.mkdir(parents=True, exist_ok=True)
        (mounted / name).write_text(text)
    (tmp_path / "cgroup").write_text(memberships + "\n")
    (tmp_path / "mountinfo").write_text(
        f"20 1 8:1 / / rw - ext4 /dev/sda rw\n30 20 0:26 {root} {mounted} rw shared:4 - {system} cgroup rw\n"
    )
    assert min(cores.quotas(tmp_path), default=None) == least


def test_a_system_without_groups(tmp_path):
    assert not list(cores.quotas(tmp_path))


@pytest.mark.parametrize(("quotas", "threads"), [([], 8), ([16], 8), ([5, 3], 3)])
def test_threads_keep_within_both_limits(monkeypatch, quotas, threads):
    monkeypatch.delenv("AGOG_THREADS", raising=False)
    monkeypatch.setattr(cores, "allowed_cores", lambda: set(range(8)))
    monkeypatch.setattr(cores, "quotas", lambda _: quotas)
    assert context.default_threads() == threads
