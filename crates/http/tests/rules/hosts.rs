use outlast_http::SECOND;
use outlast_http::hosts::{HostLimits, HostQueues, RequestPosition};

const NOW: i64 = 1_000 * SECOND;

fn backlog(hosts: &mut HostQueues, name: &str) {
    hosts.found(name, 0, RequestPosition::first_at(0));
}

/// Starts all that the hosts allow, as if every backlog were endless.
fn fill(hosts: &mut HostQueues, slots: usize, now: i64) -> Vec<String> {
    let mut started = Vec::new();
    loop {
        let ready = hosts.ready(slots, now);
        if ready.is_empty() {
            return started;
        }
        for (index, name) in ready.iter().enumerate() {
            for _ in 0..hosts.allowance(name, slots, ready.len() - index, now) {
                assert!(hosts.start(name, 0, now));
                started.push(name.to_string());
            }
        }
    }
}

#[test]
fn dead_hosts_leave_slots_for_a_newcomer() {
    let mut hosts = HostQueues::default();
    let taken = ["a", "b", "c", "d"].map(|name| {
        backlog(&mut hosts, name);
        fill(&mut hosts, 200, NOW).len()
    });
    assert_eq!(taken, [160, 32, 7, 1]);
    assert_eq!(hosts.next_ready(200), None);
    hosts.finish("a", 0);
    assert_eq!(fill(&mut hosts, 200, NOW), ["d"]);
}

#[test]
fn a_quick_host_takes_few_of_many_slots_and_a_slow_one_grows_into_them() {
    let mut hosts = HostQueues::default();
    backlog(&mut hosts, "h");
    for _ in 0..3 {
        let count = hosts.allowance("h", 6250, 1, NOW);
        assert_eq!(count, 128);
        assert!((0..count).all(|_| hosts.start("h", 0, NOW)));
        (0..count).for_each(|_| hosts.finish("h", 0));
    }
    assert_eq!(fill(&mut hosts, 6250, NOW).len(), 5000);
}

#[test]
fn one_slot_goes_round_the_hosts() {
    let mut hosts = HostQueues::default();
    for name in ["a", "b", "c"] {
        backlog(&mut hosts, name);
    }
    let mut served: Vec<_> = (0..6)
        .map(|_| {
            let name = fill(&mut hosts, 1, NOW).remove(0);
            hosts.finish(&name, 0);
            name
        })
        .collect();
    served.sort();
    assert_eq!(served, ["a", "a", "b", "b", "c", "c"]);
}

#[test]
fn a_rate_holds_with_late_timers_and_saves_up_no_burst() {
    let mut hosts = HostQueues::default();
    backlog(&mut hosts, "e");
    hosts.set_limits("e", HostLimits { concurrency: None, spacing: Some(500) });
    let started: usize = (0..500).map(|tick| fill(&mut hosts, 100_000, NOW + tick * 2_000).len()).sum();
    assert_eq!(started, 1997);
    assert_eq!(fill(&mut hosts, 100_000, NOW + 60 * SECOND).len(), 1);
}

#[test]
fn a_pause_and_a_concurrency_limit_hold_a_host_back() {
    let mut hosts = HostQueues::default();
    backlog(&mut hosts, "e");
    hosts.set_limits("e", HostLimits { concurrency: Some(3), spacing: None });
    hosts.pause("e", NOW + SECOND);
    assert_eq!((fill(&mut hosts, 200, NOW).len(), hosts.next_ready(200)), (0, Some(NOW + SECOND)));
    assert_eq!(fill(&mut hosts, 200, NOW + SECOND).len(), 3);
}

#[test]
fn one_hosts_large_requests_leave_memory_for_anothers() {
    const MB: usize = 1 << 20;
    let mut hosts = HostQueues::default();
    backlog(&mut hosts, "dead");
    assert_eq!((0..100).take_while(|_| hosts.start("dead", MB, NOW)).count(), 8);
    assert_eq!(hosts.next_ready(200), None);
    assert!(hosts.start("huge", 60 * MB, NOW));
    assert!(!hosts.start("large", MB, NOW) && hosts.start("small", 100, NOW));
    hosts.finish("huge", 60 * MB);
    assert!(hosts.start("large", MB, NOW));
}

#[test]
fn one_huge_request_to_a_silent_host_leaves_memory_for_other_hosts() {
    let mut hosts = HostQueues::default();
    assert!(hosts.start("silent", 60 << 20, NOW));
    assert!(!hosts.start("silent", 1 << 20, NOW));
    assert!(hosts.start("other", 1 << 20, NOW));
}

#[test]
fn hosts_with_nothing_left_to_read_make_room_for_others() {
    let mut hosts = HostQueues::default();
    let mut count = 0;
    while !hosts.is_full() {
        count += 1;
        backlog(&mut hosts, &count.to_string());
    }
    hosts.read_to("1", 0, None);
    assert!(!hosts.is_full());
}
