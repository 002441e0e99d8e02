import pytest

from promptmill.core.errors import SetupError
from promptmill.worker.cpus import cpu_quota, parse_cpus, share_out, topology


def test_cpu_lists():
    assert parse_cpus("4-6, 0,5") == [0, 4, 5, 6]


@pytest.mark.parametrize("text", ["", "3-1", "a", "1,,2", "-1", "0-99999999"])
def test_a_bad_cpu_list_is_named(text):
    with pytest.raises(SetupError, match="PROMPTMILL_CPUS takes"):
        parse_cpus(text)


@pytest.mark.parametrize("cpus", [1, 2, 7, 8, 9, 64])
@pytest.mark.parametrize("quota", [None, 1, 3, 100])
def test_default_shares_are_disjoint_and_use_what_the_quota_allows(cpus, quota):
    shares = share_out([[[cpu] for cpu in range(100, 100 + cpus)]], quota, None, None)
    pinned = [cpu for share in shares for cpu in share.cpus]
    assert len(set(pinned)) == len(pinned)
    assert set(pinned) <= set(range(100, 100 + cpus))
    assert sum(share.threads for share in shares) == min(cpus, quota or cpus)


def test_workers_split_the_cpus_evenly():
    assert share_out([[[0], [1], [2], [3], [4]]], None, 2, None) == [([0, 1, 2], 3), ([3, 4], 2)]


def host(root, nodes, cores_per_node):
    """Numbered as many servers are: the nodes alternate, and all second threads follow all first ones."""
    cores = nodes * cores_per_node
    for cpu in range(2 * cores):
        folder = root / f"sys/devices/system/cpu/cpu{cpu}"
        (folder / f"node{cpu % nodes}").mkdir(parents=True)
        (folder / "topology").mkdir()
        (folder / "topology/thread_siblings_list").write_text(f"{cpu % cores},{cpu % cores + cores}\n")
    return topology(list(range(2 * cores)), root)


@pytest.mark.parametrize(("nodes", "cores_per_node"), [(1, 5), (1, 9), (2, 3), (2, 6), (2, 10), (4, 7)])
def test_a_worker_stays_within_a_node_and_a_core_within_a_worker(tmp_path, nodes, cores_per_node):
    found, cores = host(tmp_path, nodes, cores_per_node), nodes * cores_per_node
    asked = [(None, None, None), (None, None, 3), (None, None, 4), (None, 3, None), (None, cores, 1), (9, None, None)]
    for quota, workers, threads in asked:
        shares = share_out(found, quota, workers, threads)
        assert len(shares) == (workers or len(shares))
        if (workers or nodes) >= nodes:
            assert all(len({cpu % nodes for cpu in share.cpus}) == 1 for share in shares)
        taken = [core for share in shares for core in {cpu % cores for cpu in share.cpus}]
        assert len(taken) == len(set(taken))
        assert all(share.threads <= len(share.cpus) for share in shares)
        if not threads and not workers:
            assert sum(share.threads for share in shares) == min(quota or 2 * cores, 2 * cores)


def test_what_is_asked_for_wins_over_the_topology(tmp_path):
    nodes = host(tmp_path, 2, 2)
    assert share_out(nodes, None, 1, None) == [(list(range(8)), 8)]
    assert [len(share.cpus) for share in share_out(nodes, None, None, 6)] == [6]
    assert sorted(share.cpus for share in share_out(nodes, None, None, 1)) == [[cpu] for cpu in range(8)]
    assert [share.threads for share in share_out(nodes, None, 5, 2)] == [2] * 5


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
