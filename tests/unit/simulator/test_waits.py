"""What the default order and placement do for waits."""

import pytest

from benchmarks.gpu_lab import mean_waits_s
from tests.unit.simulator.traces import PUBLIC, lease, needs_public, simulate
from workbench import Client, InputError


@pytest.mark.slow
@needs_public
def test_the_kth_trace_waits_less_than_under_easy():
    summary = Client.simulate(PUBLIC / "kth/KTH-SP2.swf", set={"suspension": "none", "shutdown_time": "0s"}).summary
    assert summary.mean_bounded_slowdown <= 52 and summary.mean_wait_s <= 5600 and summary.max_wait_s <= 400_000


@pytest.mark.slow
def test_packing_halves_the_wait_of_eight_gpu_jobs_and_raises_no_mean():
    packed, spread = mean_waits_s("pack"), mean_waits_s("spread")
    assert packed[0] <= spread[0] / 2 and packed[1] <= spread[1]


def test_a_site_may_have_gpus_on_mixed_hosts(tmp_path):
    def with_gpus(count):
        return lease(0, 100).replace("</node-set>", f'<res type="GPU" amount="{count}"/></node-set>')

    result = simulate(tmp_path, "1x8x32Gx4+1x8x32Gx1", with_gpus(1), with_gpus(4), with_gpus(2), with_gpus(5))
    assert [(each.gpus, each.hosts, each.start) for each in result.leases] == [
        (1, ("host2",), 0),
        (4, ("host1",), 0),
        (2, ("host1",), 100),
        (5, (), None),
    ]


@pytest.mark.parametrize("key", ["placement", "max_wait", "fair_share_half_life", "shortest_first"])
def test_a_bad_setting_is_refused_by_name(tmp_path, key):
    with pytest.raises(InputError, match=key):
        simulate(tmp_path, "1x1", lease(0, 100), **{key: "soon"})
