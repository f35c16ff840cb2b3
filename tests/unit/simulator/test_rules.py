"""One rule a test, with answers worked out by arithmetic."""

from functools import partial

import pytest

from tests.unit.simulator.traces import lease, rows, simulate


@pytest.fixture
def result_of(tmp_path):
    return partial(simulate, tmp_path)


@pytest.fixture
def play(result_of):
    return lambda *arguments, **settings: rows(result_of(*arguments, **settings))


@pytest.mark.parametrize(
    ("backfilling", "starts"), [(1, (2530, 30)), (2, (2000, 3000)), ("conservative", (2000, 3000))]
)
def test_only_a_lease_with_a_future_booking_is_safe_from_backfilling(result_of, backfilling, starts):
    leases = lease(0, 1000, 3), lease(10, 1000, 2), lease(20, 1000, 4), lease(30, 2500)
    result = result_of("1x4", *leases, backfilling=backfilling, suspension="none")
    assert tuple(each.start for each in result.leases[2:]) == starts


@pytest.mark.parametrize(
    ("backfilling", "starts"), [(2, [0, 100, 200, 1040, 40]), ("conservative", [0, 100, 200, 300, 400])]
)
def test_intermediate_backfilling_protects_just_so_many(result_of, backfilling, starts):
    leases = lease(0, 100, 3), lease(10, 100, 3), lease(20, 100, 3), lease(30, 100, 4), lease(40, 1000)
    result = result_of("1x4", *leases, backfilling=backfilling, suspension="none")
    assert [each.start for each in result.leases] == starts


def test_bookings_move_up_in_queue_order(play):
    leases = lease(0, 1000, real=100), lease(1, 500), lease(2, 50)
    assert play("1x1", *leases, backfilling="conservative") == ["run 0-100", "run 100-600", "run 600-650"]


def test_fair_order_serves_the_user_who_holds_less(result_of):
    leases = lease(0, 500, user="a"), lease(0, 100, user="a"), lease(1, 100, user="a"), lease(2, 100, user="b")
    result = result_of("1x2", *leases, order="fair", backfilling="off")
    assert [each.start for each in result.leases] == [0, 0, 200, 100]


def test_a_guaranteed_request_is_decided_before_best_effort_ones_of_the_same_instant(play):
    assert play("1x1", lease(0, 100), lease(0, 50, at="now")) == ["run 50-150", "run 0-50"]


def test_a_run_is_stopped_at_its_limit(play):
    assert play("1x1", lease(0, 100, real=500)) == ["run 0-100"]


def test_enactment_overhead_counts_for_each_node_and_shutdown_follows_a_reservation(play):
    assert play("3x1", lease(0, 100, 3, at=50), shutdown_time=10, enactment_overhead=2) == [
        "run 50-150, shutdown 150-166"
    ]


def test_nodes_on_one_host_suspend_in_turn(play):
    assert play("2x2", lease(0, 2000, 4), lease(10, 100, 4, at=1000), enactment_overhead=1)[0] == (
        "run 0-932, suspend 932-1000, resume 1104-1140, run 1140-2208, shutdown 2208-2212"
    )


@pytest.mark.parametrize(
    ("site", "exclusion", "begins"),
    [("1x2", "local", {936, 968}), ("2x1", "local", {968}), ("2x1", "global", {936, 968})],
)
def test_exclusion_holds_across_leases(result_of, site, exclusion, begins):
    result = result_of(
        site, lease(0, 2000), lease(1, 2000), lease(10, 100, 2, at=1000), suspendresume_exclusion=exclusion
    )
    spans = [span for each in result.leases for span in each.segments]
    assert {span.start for span in spans if span.kind == "suspend"} == begins
    assert {span.start for span in spans if span.kind == "resume"} == ({1100, 1116} if len(begins) > 1 else {1100})


def test_a_gap_below_the_threshold_is_left_unused(play):
    assert play("1x1", lease(0, 600, at=73), lease(10, 1000))[1] == "run 673-1673"


def test_a_victim_below_the_threshold_is_requeued(play):
    assert play("1x1", lease(0, 1000), lease(10, 100, at=63))[0] == "run 0-63, run 163-1163"


def test_a_victim_with_no_time_to_suspend_is_requeued(play):
    assert play("1x1", lease(0, 1000), lease(490, 100, at=500)) == ["run 0-500, run 600-1600", "run 500-600"]


def test_a_slot_that_would_cut_into_the_shutdown_is_skipped(play):
    assert play("1x1", lease(0, 100, at=1010), lease(0, 1000), shutdown_time=30)[1] == (
        "run 1140-2140, shutdown 2140-2170"
    )


def test_a_shutdown_is_never_preempted(play):
    assert play("1x1", lease(0, 1000), lease(10, 100, at=1010), shutdown_time=30) == [
        "run 0-1000, shutdown 1000-1030",
        "",
    ]


def test_a_lease_is_booked_after_a_shutdown_that_is_all_there_is(play):
    assert play("1x1", lease(0, 100), lease(110, 50), shutdown_time=30)[1] == "run 130-180, shutdown 180-210"


def test_a_suspension_that_an_early_end_makes_needless_becomes_a_shutdown(play):
    leases = lease(0, 900, real=100), lease(0, 100, at=1200), lease(1, 600)
    assert play("1x1", *leases, shutdown_time=10)[2] == "run 110-710, shutdown 710-720"


def test_an_early_end_just_before_a_suspension_does_not_delay_the_reservation(play):
    assert play("1x1", lease(0, 2000, real=960), lease(10, 100, at=1000), shutdown_time=60) == [
        "run 0-960, shutdown 960-1000",
        "run 1000-1100, shutdown 1100-1160",
    ]


def test_the_real_duration_counts_across_a_suspension(play):
    assert play("1x1", lease(0, 3000, real=1500), lease(10, 100, at=1000))[0] == (
        "run 0-968, suspend 968-1000, resume 1100-1116, run 1116-1648"
    )


def test_serial_only_gives_partial_slots_to_one_node_leases_alone(play):
    found = play("1x3", lease(0, 100, 3, at=500), lease(1, 1000, 2), lease(2, 1000), suspension="serial-only")
    assert found[1:] == ["run 600-1600", "run 2-468, suspend 468-500, resume 600-616, run 616-1150"]


def test_a_whole_slot_on_another_host_beats_a_partial_one(play):
    assert play("2x1", lease(0, 100, at=500), lease(1, 1000))[1] == "run 1-1001"


@pytest.mark.parametrize(
    ("settings", "rest"),
    [
        ({}, "resume 5000-5016, run 5016-6058"),
        ({"migration": True}, "migrate 1918-2000, resume 2000-2016, run 2016-3058"),
    ],
)
def test_without_migration_a_lease_waits_for_its_own_host(play, settings, rest):
    found = play("2x1", lease(0, 2000, preemptible=False), lease(10, 2000), lease(20, 4000, at=1000), **settings)
    assert found[1] == f"run 10-968, suspend 968-1000, {rest}"


def test_a_lease_that_stays_put_pays_for_no_migration(play):
    assert play("1x1", lease(0, 2000), lease(10, 10, at=1000), migration=True)[0] == (
        "run 0-968, suspend 968-1000, resume 1010-1026, run 1026-2058"
    )


def test_a_disk_image_migrates_with_the_memory(play):
    leases = lease(0, 2000, preemptible=False), lease(10, 2000, image="a"), lease(100, 4000, at=1000)
    assert "migrate 1838-2000, resume 2000-2016" in play("2x1", *leases, migration=True, transfer="unicast")[1]


def test_one_wide_victim_is_taken_rather_than_two_newer_ones(result_of):
    result = result_of("1x4", lease(0, 2000, 2), lease(1, 2000), lease(2, 2000), lease(10, 100, 2, at=1000))
    assert [each.preemptions for each in result.leases] == [1, 0, 0, 0]


def test_nobody_is_preempted_for_a_reservation_whose_image_would_be_late(play):
    assert play("1x1", lease(0, 1000), lease(500, 100, at=560, image="a"), transfer="unicast") == ["run 0-1000", ""]


def test_an_immediate_lease_gets_no_partial_slot(play):
    assert play("1x1", lease(0, 100, at=500), lease(1, 1000, at="now")) == ["run 500-600", ""]


def test_an_oversize_lease_is_rejected_and_blocks_nobody(result_of):
    result = result_of("2x1", lease(0, 100, 3), lease(0, 100, cpus=2), lease(1, 100), backfilling="off")
    assert rows(result) == ["", "", "run 1-101"]
    assert (result.summary.done, result.summary.rejected) == (1, 2)
    assert "3 nodes" in result.leases[0].reason


def test_unicast_copies_once_for_each_node_and_one_at_a_time(play):
    assert play("3x1", lease(0, 100, 2, image="a"), lease(10, 100, image="b"), transfer="unicast") == [
        "transfer 0-160, run 160-260",
        "transfer 160-240, run 240-340",
    ]


def test_a_lease_joins_a_multicast_that_has_not_begun(play):
    leases = lease(0, 500, image="a"), lease(10, 500, image="b"), lease(20, 500, image="b"), lease(30, 500, image="a")
    assert play("4x1", *leases, transfer="multicast")[1:] == [
        "transfer 80-160, run 160-660",
        "transfer 80-160, run 160-660",
        "transfer 160-240, run 240-740",
    ]


def test_reservations_take_the_last_gaps_for_their_images(play):
    assert play("2x1", lease(0, 10, at=500, image="a"), lease(1, 10, at=500, image="b"), transfer="multicast") == [
        "transfer 420-500, run 500-510",
        "transfer 340-420, run 500-510",
    ]


def test_a_full_cache_evicts_the_image_that_was_used_longest_ago(play):
    leases = [lease(1000 * place, 100, image=image) for place, image in enumerate("abacab")]
    found = play("1x1", *leases, transfer="multicast", transfer_cache=2000)
    assert ["transfer" in row for row in found] == [True, True, False, True, False, True]


def test_a_tight_deadline_preempts_and_a_loose_one_waits(play):
    assert play("1x1", lease(0, 1000), lease(10, 100, at=500, by=700))[1] == "run 500-600"
    assert play("1x1", lease(0, 1000), lease(10, 100, at=500, by=1100))[1] == "run 1000-1100"


def test_deadline_leases_are_rebooked_by_slack_or_left_alone(play):
    first = lease(0, 500, at=100, by=5000)
    assert play("1x1", first, lease(10, 200, at=100, by=600)) == ["run 300-800", "run 100-300"]
    assert play("1x1", lease(0, 500, at=100, by=700), lease(10, 200, at=100, by=600)) == ["run 100-600", ""]


def test_a_rerun_resets_the_wait_and_a_resumption_does_not(result_of):
    leases = lease(0, 2000), lease(10, 100, at=1000)
    rerun, resumed = (result_of("1x1", *leases, suspension=mode).summary for mode in ("none", "all"))
    assert (rerun.mean_wait_s, rerun.mean_bounded_slowdown) == (1100, 3100 / 2000)
    assert (resumed.mean_wait_s, resumed.mean_bounded_slowdown) == (0, 2148 / 2000)


# Haizea's configuration

RATES = "[scheduling]\nsuspend-rate: 32\nresume-rate: 64\npolicy-preemption: ar-preempts-everything\n"
IMAGES = "[general]\nlease-preparation: imagetransfer\n[deploy-imagetransfer]\ntransfer-mechanism: multicast\n"


def test_options_that_a_configuration_leaves_out_have_haizeas_defaults(play):
    assert play("1x1", lease(0, 1000), lease(10, 100, at=500), config="[scheduling]\n") == ["run 0-1000", ""]


def test_set_wins_over_the_configuration(play):
    assert play("1x1", lease(0, 10), config="[scheduling]\nshutdown-time: 9", shutdown_time=5) == [
        "run 0-10, shutdown 10-15"
    ]


def test_overrides_replace_the_rates_and_the_threshold(play):
    leases, config = (lease(0, 1000), lease(10, 100, at=500)), RATES + "override-suspend-time: 5\n"
    assert play("1x1", *leases, config=config + "override-resume-time: 7")[0] == (
        "run 0-495, suspend 495-500, resume 600-607, run 607-1112"
    )
    assert play("1x1", *leases, config=config + "force-scheduling-threshold: 501")[0] == "run 0-500, run 600-1600"


def test_migration_may_take_no_time(play):
    leases = lease(0, 2000, preemptible=False), lease(10, 2000), lease(20, 4000, at=1000)
    assert "1000, resume 2000-2016" in play("2x1", *leases, config=RATES + "migration: yes-notransfer")[1]


def test_transfers_may_be_forced_and_kept_apart(play):
    config = IMAGES + "force-imagetransfer-time: 7\navoid-redundant-transfers: False"
    assert play("2x1", lease(0, 100, image="a"), lease(0, 100, image="a"), config=config) == [
        "transfer 0-7, run 7-107",
        "transfer 7-14, run 14-114",
    ]


def test_runtime_overhead_lengthens_the_asked_and_the_real_duration_each(play):
    config = "[tracefile]\nadd-overhead: besteffort\nruntime-slowdown-overhead: 10\nbootshutdown-overhead: 20"
    leases = lease(0, 100, at=500), lease(0, 1000, real=100), lease(0, 100)
    assert play("1x1", *leases, config=config, suspension="none") == ["run 500-600", "run 600-730", "run 0-130"]


def test_injected_reservations_are_merged_in_or_turned_away(play, tmp_path):
    (tmp_path / "more.lwf").write_text("0 500 100 100 1 1 1024 0 'NONE.img' 600\n")
    config = "[tracefile]\ninjectionfile: more.lwf\n[scheduling]\n"
    assert play("1x1", lease(0, 10), config=config) == ["run 0-10", "run 500-600"]
    assert play("1x1", lease(0, 10), config=config + "policy-admission: no-ARs") == ["run 0-10", ""]
