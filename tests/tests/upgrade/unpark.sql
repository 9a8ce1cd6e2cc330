-- What an operator does to let the work of parked.sql go on. The fan-out takes two signals.
SELECT df.send(id, 'go', '{"word": "heard"}') FROM df.runs, generate_series(1, 2) WHERE ended_at IS NULL;
SELECT df.resume(id('paused')), df.resume_queue('stopped'), df.retry_failed(id('failed')), df.retry_failed(id('undo failed'));
SELECT net.http_redeliver(id) FROM net.http_dead_letters;
SELECT note('fork', '', df.fork(id('completed'), node_id)), owe('forked')
FROM df.history(id('completed')) WHERE statement = never('forked');
