//! The power fails, and the disk loses what was never flushed.

use outlast_tests::chaos::power::Disclosure;
use outlast_tests::chaos::{Chaos, Commits};
use outlast_tests::workload;

fn disclose_and_cut(chaos: &mut Chaos, disclosure: Disclosure) {
    let power = chaos.power.as_mut().unwrap();
    power.disclose(&chaos.workload, disclosure);
    // After a start, new workers and the WAL writer's first round flush by chance. So the second row is the test.
    power.disclose(&chaos.workload, disclosure);
    power.cut(&chaos.workload, || true);
}

#[test]
fn a_power_loss_takes_nothing_that_was_acknowledged_or_sent_in_either_commit_mode() {
    for (seed, commits) in [(1, Commits::Synchronous), (2, Commits::Pipelined)] {
        let mut chaos = Chaos::with_power_losses(workload::cluster(), seed, commits);
        // First with no other work, whose commits would flush these by chance.
        Disclosure::ALL.into_iter().for_each(|disclosure| disclose_and_cut(&mut chaos, disclosure));
        (0..10).for_each(|_| chaos.strike());
        assert_eq!(chaos.audit(), [""; 0], "{commits:?}");
    }
}

#[test]
fn the_audit_notices_a_power_loss_with_fsync_off() {
    let mut chaos = Chaos::with_power_losses(workload::cluster(), 1, Commits::Synchronous);
    chaos.workload.cluster.configure("fsync", "off");
    chaos.workload.cluster.restart();
    chaos.workload.submit();
    chaos.workload.finish("before the power fails");
    let power = chaos.power.as_mut().unwrap();
    Disclosure::ALL.into_iter().for_each(|disclosure| power.disclose(&chaos.workload, disclosure));
    power.cut(&chaos.workload, || true);
    let breaches = chaos.audit();
    let count = |phrase| breaches.iter().filter(|breach| breach.contains(phrase)).count();
    let kinds = ["was lost", "key for /plain/", "a request was sent", "a result was read"];
    assert_eq!(kinds.map(count), [1, 1, 2, 1], "{breaches:?}");
}
