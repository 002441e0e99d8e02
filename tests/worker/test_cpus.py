import pytest

from promptmill.jobs.core.errors import SetupError
from promptmill.worker.cpus import cpu_quota, parse_cpus, share_out


def test_cpu_lists():
    assert parse_cpus("4-6, 0,5") == [0, 4, 5, 6]


@pytest.mark.parametrize("text", ["", "3-1", "a", "1,,2", "-1", "0-99999999"])
def test_a_bad_cpu_list_is_named(text):
    with pytest.raises(SetupError, match="PROMPTMILL_CPUS takes"):
        parse_cpus(text)


@pytest.mark.parametrize("cpus", [1, 2, 7, 8, 9, 64])
@pytest.mark.parametrize("quota", [None, 1, 3, 100])
def test_default_shares_are_disjoint_and_use_what_the_quota_allows(cpus, quota):
    shares = share_out(list(range(100, 100 + cpus)), quota, None, None)
    pinned = [cpu for share in shares for cpu in share.cpus]
    assert len(set(pinned)) == len(pinned)
    assert set(pinned) <= set(range(100, 100 + cpus))
    assert sum(share.threads for share in shares) == min(cpus, quota or cpus)


def test_workers_split_the_cpus_evenly():
    assert share_out([0, 1, 2, 3, 4], None, 2, None) == [([0, 1, 2], 3), ([3, 4], 2)]


@pytest.mark.parametrize(
    ("files", "quota"),
    [
        ({"cgroup": "0::/a/b\n", "a/b/cpu.max": "max 100000\n", "a/cpu.max": "250000 100000\n"}, 2),
        ({"cgroup": "0::/\n", "cpu.max": "50000 100000\n"}, 1),
        ({"cgroup": "0::/\n", "cpu.max": "max 100000\n"}, None),
        ({"cgroup": "3:cpu:/x\n", "cpu/cpu.cfs_quota_us": "300000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 3),
        ({"cgroup": "3:cpu:/x\n", "cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, None),
        ({}, None),
    ],
)
def test_the_tightest_cgroup_quota_counts(tmp_path, files, quota):
    for name, text in files.items():
        path = tmp_path / ("proc/self" if name == "cgroup" else "sys/fs/cgroup") / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    assert cpu_quota(tmp_path) == quota
