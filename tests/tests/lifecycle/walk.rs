//! Every fault at every point in the source. A new point needs no new code here, only work that reaches it.

use outlast_testkit::wait_until;
use outlast_tests::faults::{self, Armed, Fault};
use outlast_tests::workload::{Workload, cluster};

/// Runs work until it reaches the point: on the workers that there are, and failing that on a new server's.
fn reach(workload: &Workload, point: &str, fault: Fault) -> Armed {
    let armed = Armed::point(&workload.cluster, point, fault);
    workload.submit();
    wait_until(format!("the way to {point}"), || armed.is_hit() || workload.tend() == Some(0));
    if armed.disarm() {
        return armed;
    }
    drop(armed);
    workload.cluster.stop();
    let armed = Armed::point(&workload.cluster, point, fault);
    workload.cluster.start_again();
    workload.submit();
    wait_until(format!("the workload to reach {point}"), || {
        workload.tend();
        armed.is_hit()
    });
    armed
}

fn walk(fault: Fault, step_commit: &str) {
    let workload =
        Workload::new(cluster().set("outlast.idle_timeout", "100ms").set("outlast.step_commit", step_commit));
    let points = faults::points();
    assert!(points.contains("executor.commit") && points.contains("http.send"), "{points:?}");
    for point in points {
        let armed = reach(&workload, &point, fault);
        let pid = armed.victim();
        match fault {
            // More work arrives while the worker stands still.
            Fault::Pause => workload.submit(),
            Fault::Kill => {
                workload.cluster.wait_for_log(&format!("(PID {pid}) was terminated by signal 9"));
                workload.cluster.reconnect();
            }
            _ => {}
        }
        drop(armed);
        workload.finish(&format!("after {fault:?} at {point}"));
        assert_eq!(workload.audit(), [""; 0], "after {fault:?} at {point}");
        if fault != Fault::Kill {
            workload.cluster.assert_no_crash();
        }
    }
}

/// The walk strikes a point's first visitor. This gives every kind of step, timer and admission its turn.
fn crash_at_every_other_commit(step_commit: &str) {
    let workload =
        Workload::new(cluster().set("outlast.max_executors", 1).set("outlast.step_commit", step_commit));
    let cluster = &workload.cluster;
    let crashes = || cluster.log_lines(&["was terminated by signal 9"]).len();
    for (point, least) in [
        ("executor.commit", 20),
        ("executor.committed", 10),
        ("dispatcher.commit", 2),
        ("dispatcher.admit", 2),
    ] {
        let (armed, before) = (Armed::stutter(cluster, point, 40), crashes());
        workload.submit();
        workload.finish(&format!("between crashes at {point}"));
        // A worker that is at the point would arm it again.
        cluster.kill();
        drop(armed);
        cluster.start_again();
        workload.finish(&format!("after crashes at {point}"));
        assert_eq!(workload.audit(), [""; 0], "after crashes at {point}");
        assert!(crashes() - before >= least, "{point} was reached too seldom");
    }
}

macro_rules! walks {
    ($($step_commit:ident),*) => {$(
        mod $step_commit {
            use super::{Fault, crash_at_every_other_commit, walk};

            #[test]
            fn the_guarantees_survive_a_pause_at_every_point() {
                walk(Fault::Pause, stringify!($step_commit));
            }

            #[test]
            fn the_guarantees_survive_an_error_at_every_point() {
                walk(Fault::Error, stringify!($step_commit));
            }

            #[test]
            fn the_guarantees_survive_a_fatal_error_at_every_point() {
                walk(Fault::Fatal, stringify!($step_commit));
            }

            #[test]
            fn the_guarantees_survive_sigkill_at_every_point() {
                walk(Fault::Kill, stringify!($step_commit));
            }

            #[test]
            fn the_guarantees_survive_sigkill_at_every_other_commit() {
                crash_at_every_other_commit(stringify!($step_commit));
            }
        }
    )*};
}

walks!(synchronous, pipelined);
