//! Every fault at every point in the source. A new point needs no new code here, only work that reaches it.

use outlast_testkit::wait_until;
use outlast_tests::faults::{self, Armed, Fault};
use outlast_tests::workload::{Workload, cluster};

/// Runs batches until one reaches the point: on the workers that there are, and then on new ones.
fn reach(workload: &Workload, armed: &Armed, point: &str) {
    let await_end = |is_over: &dyn Fn() -> bool| {
        wait_until(format!("the way to {point}"), || armed.is_hit() || is_over())
    };
    for is_cold in [false, true] {
        if is_cold {
            workload.cluster.restart();
        }
        workload.submit();
        await_end(&|| workload.tend() == Some(0));
        if is_cold && !armed.is_hit() {
            // Some points are on the way out.
            await_end(&|| workload.count("outlast.workers") == "0");
        }
        if armed.is_hit() {
            return;
        }
    }
    panic!("the workload never reaches {point}");
}

fn walk(fault: Fault) {
    let workload = Workload::new(cluster().set("outlast.idle_timeout", "100ms"));
    let points = faults::points();
    assert!(points.contains("executor.commit") && points.contains("http.send"), "{points:?}");
    for point in points {
        let armed = Armed::point(&workload.cluster, &point, fault);
        reach(&workload, &armed, &point);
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

#[test]
fn the_guarantees_survive_a_pause_at_every_point() {
    walk(Fault::Pause);
}

#[test]
fn the_guarantees_survive_an_error_at_every_point() {
    walk(Fault::Error);
}

#[test]
fn the_guarantees_survive_a_fatal_error_at_every_point() {
    walk(Fault::Fatal);
}

#[test]
fn the_guarantees_survive_sigkill_at_every_point() {
    walk(Fault::Kill);
}
