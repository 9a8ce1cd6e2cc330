use outlast_http::SECOND;
use outlast_http::lanes::{Lanes, Limits, Position};

const NOW: i64 = 1_000 * SECOND;

fn backlog(lanes: &mut Lanes, name: &str) {
    lanes.found(name, 0, Position::first_at(0));
}

/// Starts all that the lanes allow, as if every backlog were endless.
fn fill(lanes: &mut Lanes, slots: usize, now: i64) -> Vec<String> {
    let mut started = Vec::new();
    loop {
        let ready = lanes.ready(slots, now);
        if ready.is_empty() {
            return started;
        }
        for (index, name) in ready.iter().enumerate() {
            for _ in 0..lanes.allowance(name, slots, ready.len() - index, now) {
                assert!(lanes.start(name, 0, now));
                started.push(name.to_string());
            }
        }
    }
}

#[test]
fn dead_hosts_leave_slots_for_a_newcomer() {
    let mut lanes = Lanes::default();
    let taken = ["a", "b", "c", "d"].map(|name| {
        backlog(&mut lanes, name);
        fill(&mut lanes, 200, NOW).len()
    });
    assert_eq!(taken, [160, 32, 7, 1]);
    assert_eq!(lanes.next_ready(200), None);
    lanes.finish("a", 0);
    assert_eq!(fill(&mut lanes, 200, NOW), ["d"]);
}

#[test]
fn one_slot_goes_round_the_lanes() {
    let mut lanes = Lanes::default();
    for name in ["a", "b", "c"] {
        backlog(&mut lanes, name);
    }
    let mut served: Vec<_> = (0..6)
        .map(|_| {
            let name = fill(&mut lanes, 1, NOW).remove(0);
            lanes.finish(&name, 0);
            name
        })
        .collect();
    served.sort();
    assert_eq!(served, ["a", "a", "b", "b", "c", "c"]);
}

#[test]
fn a_rate_holds_with_late_timers_and_saves_up_no_burst() {
    let mut lanes = Lanes::default();
    backlog(&mut lanes, "e");
    lanes.set_limits("e", Limits { concurrency: None, spacing: Some(500) });
    let started: usize = (0..500).map(|tick| fill(&mut lanes, 100_000, NOW + tick * 2_000).len()).sum();
    assert_eq!(started, 1997);
    assert_eq!(fill(&mut lanes, 100_000, NOW + 60 * SECOND).len(), 1);
}

#[test]
fn a_pause_and_a_concurrency_limit_hold_a_lane_back() {
    let mut lanes = Lanes::default();
    backlog(&mut lanes, "e");
    lanes.set_limits("e", Limits { concurrency: Some(3), spacing: None });
    lanes.pause("e", NOW + SECOND);
    assert_eq!((fill(&mut lanes, 200, NOW).len(), lanes.next_ready(200)), (0, Some(NOW + SECOND)));
    assert_eq!(fill(&mut lanes, 200, NOW + SECOND).len(), 3);
}

#[test]
fn one_lanes_large_requests_leave_memory_for_anothers() {
    const MB: usize = 1 << 20;
    let mut lanes = Lanes::default();
    backlog(&mut lanes, "dead");
    assert_eq!((0..100).take_while(|_| lanes.start("dead", MB, NOW)).count(), 8);
    assert_eq!(lanes.next_ready(200), None);
    assert!(lanes.start("huge", 60 * MB, NOW));
    assert!(!lanes.start("large", MB, NOW) && lanes.start("small", 100, NOW));
    lanes.finish("huge", 60 * MB);
    assert!(lanes.start("large", MB, NOW));
}

#[test]
fn one_huge_request_to_a_silent_host_leaves_memory_for_other_hosts() {
    let mut lanes = Lanes::default();
    assert!(lanes.start("silent", 60 << 20, NOW));
    assert!(!lanes.start("silent", 1 << 20, NOW));
    assert!(lanes.start("other", 1 << 20, NOW));
}

#[test]
fn lanes_with_nothing_left_to_read_make_room_for_others() {
    let mut lanes = Lanes::default();
    let mut count = 0;
    while !lanes.is_full() {
        count += 1;
        backlog(&mut lanes, &count.to_string());
    }
    lanes.read_to("1", 0, None);
    assert!(!lanes.is_full());
}
