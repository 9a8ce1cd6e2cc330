use outlast_retry::{Backoff, MAX_RETRY_AFTER, Micros, parse_retry_after};

const SECOND: Micros = 1_000_000;

#[test]
fn jitter_adds_up_to_a_quarter_and_at_the_cap_takes_up_to_a_fifth() {
    let backoff = Backoff { delay: 100, factor: 2.0, max_delay: 900 };
    let waits = |jitter| [1, 2, 3, 4, u32::MAX].map(|failures| backoff.wait(failures, jitter, None));
    assert_eq!((waits(0.0), waits(1.0)), ([100, 200, 400, 720, 720], [125, 250, 500, 900, 900]));
}

#[test]
fn no_wait_is_below_the_delay_or_above_the_cap() {
    for (delay, max_delay, range) in [
        (100, 110, [100, 110]),
        (100, 50, [50, 50]),
        (0, 50, [0, 0]),
        (Micros::MAX, Micros::MAX, [Micros::MAX; 2]),
    ] {
        let backoff = Backoff { delay, factor: 1e300, max_delay };
        assert_eq!([0.0, 1.0].map(|jitter| backoff.wait(9, jitter, None)), range);
    }
}

#[test]
fn a_longer_retry_after_is_honoured_up_to_a_day_or_the_cap() {
    let wait = |max_delay, asked| Backoff { delay: 100, factor: 2.0, max_delay }.wait(1, 0.0, Some(asked));
    assert_eq!([wait(900, 1), wait(900, 5000), wait(900, Micros::MAX)], [100, 5000, MAX_RETRY_AFTER]);
    assert_eq!(wait(7 * MAX_RETRY_AFTER, Micros::MAX), 7 * MAX_RETRY_AFTER);
}

#[test]
fn retry_after_is_read_in_every_form() {
    let read = |header| parse_retry_after(header, 784_111_770 * SECOND);
    for header in [
        "7",
        " 007\t",
        "+7",
        "7.0",
        "0.7e1",
        "Sun, 06 Nov 1994 08:49:37 GMT",
        "Sunday, 06-Nov-94 08:49:37 GMT",
        "Sun Nov  6 08:49:37 1994",
        "Sun, 6 Nov 1994 09:49:37 +0100",
        "06 Nov 1994 03:49:37 EST",
    ] {
        assert_eq!(read(header), Some(7 * SECOND), "{header}");
    }
    assert_eq!(read("0.25"), Some(SECOND / 4));
    assert_eq!(read("Sun, 06 Nov 1994 08:00:00 GMT"), Some(0));
    assert_eq!(read("99999999999999999999"), Some(Micros::MAX));
    assert_eq!(["-1", "NaN", "soon", ""].map(read), [None; 4]);
}
