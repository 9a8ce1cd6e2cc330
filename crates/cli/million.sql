-- Times df.search, df.activity and outlast.metrics over a million instances, for docs/cli.md.
-- It writes made-up rows straight into the engine's tables: run it only on the server of `outlast dev`.
SELECT NOT EXISTS (SELECT FROM outlast.instance) AS is_empty \gset
\if :is_empty
CREATE ROLE app;
SELECT df.grant_usage('app');
INSERT INTO outlast.instance (number, stamp, created_at, owner, id, owner_name, seed, label, graph)
SELECT n, outlast._stamp(), now() - (1000000 - n) * interval '0.5 s', 'app'::regrole, outlast._id(n), 'app', '', 'Order ' || n, 'SELECT 1'
FROM generate_series(1, 1000000) AS n;
INSERT INTO outlast.ending (instance, stamp, created_at, ended_at, records, passes, started_at, failed_undo, status, output, state)
SELECT number, stamp, created_at, created_at, 0, 1, created_at, false,
       CASE WHEN number % 100 = 0 THEN 'failed' ELSE 'completed' END, '{}', ''
FROM outlast.instance;
SELECT setval('outlast.instance_number', 1000000);
VACUUM ANALYZE outlast.instance, outlast.ending;
\endif

SET ROLE app;
\timing on
\set ECHO queries
SELECT count(*) FROM df.search();
SELECT count(*) FROM df.search();
SELECT count(*) FROM df.search(before_id => '00001000');
SELECT count(*) FROM df.search(status => 'completed');
SELECT count(*) FROM df.search(status => 'failed');
SELECT count(*) FROM df.search(status => 'running');
SELECT count(*) FROM df.search(status => 'cancelled');
SELECT count(*) FROM df.search('order 9');
SELECT count(*) FROM df.search('00000abc');
SELECT count(*) FROM df.search('no such thing');
SELECT count(*) FROM df.activity();
SELECT count(*) FROM outlast.metrics;
RESET ROLE;
SELECT count(*) FROM df.activity();
SELECT count(*) FROM outlast.metrics;
