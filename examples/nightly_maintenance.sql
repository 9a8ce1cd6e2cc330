-- Maintenance at 02:30 Berlin time, once each night, also on the two nights when the clocks change.
--
--   SELECT df.run_schedule('nightly');   -- to try it now
--   SELECT next_run_at, last_status, last_error FROM df.schedules;

CREATE TABLE events (at timestamptz NOT NULL, kind text NOT NULL);
CREATE INDEX ON events (at);
CREATE TABLE archived_counts (day date NOT NULL, kind text NOT NULL, events bigint NOT NULL);

SELECT df.define('maintenance', df.timeout(
    -- The cut-off comes from the tick, so a run that starts late does the same work.
    $$WITH old AS (
          DELETE FROM events WHERE at < timestamptz '{sys_scheduled_at}' - make_interval(days => $input.keep_days)
          RETURNING at, kind)
      INSERT INTO archived_counts SELECT (at AT TIME ZONE 'Europe/Berlin')::date, kind, count(*) FROM old GROUP BY 1, 2$$
    ~> 'VACUUM (ANALYZE) events'
    ~> 'REINDEX TABLE CONCURRENTLY events',
    '2 hours'
));

-- If the server is down at 02:30, one run starts when it is back.
SELECT df.schedule('nightly', '30 2 * * *', 'maintenance',
                   timezone => 'Europe/Berlin', catch_up => 'last', input => '{"keep_days": 90}');
