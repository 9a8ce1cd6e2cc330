-- One step to a line. Each finds what those before it have committed.

-- Values
SELECT 1 AS i, 9007199254740993 AS big, 1.50 AS exact, true AS yes, NULL AS nothing, '' AS empty, 'é😀' AS text
SELECT ARRAY[1, NULL] AS list, ROW(1, 'a b') AS pair, int4range(1, 5) AS span, 'fine'::mood AS mood, '{"a": [1]}'::jsonb AS doc
SELECT (0.1::float8 + 0.2)::text AS f, '2031-04-05 06:07+02'::timestamptz::text AS t, '01/02/2031'::date::text AS d
SELECT '1 day -2 hours'::interval::text AS i, '\x00ff'::bytea::text AS b, 1.5::money::text AS m
SELECT 'a\tb' AS plain, E'a\tb' AS escaped, U&'\00e9' AS unicode
SELECT NULL = NULL AS n, '{NULL}'::text[] AS a, quote_ident('item') AS q, to_tsvector('running cats')::text AS v
SELECT * FROM item WHERE false
VALUES (1, 'x'), (2, 'y')
SELECT 1 AS a_name_that_is_much_longer_than_the_sixty_three_bytes_that_a_name_may_have
SELECT count(*) AS n, sum(n) AS total FROM big
SELECT body FROM secret ORDER BY 1
SHOW work_mem
EXPLAIN (COSTS OFF) SELECT * FROM big WHERE n = 3
;
/* only a comment */

-- The session
SELECT current_user AS c, session_user AS s, current_schemas(false) AS path, current_query() AS query
SELECT 1; /* both */ SELECT current_query() AS query
SELECT query, state FROM pg_stat_activity WHERE pid = pg_backend_pid()
SELECT current_setting('transaction_isolation') AS i, current_setting('transaction_read_only') AS r, current_setting('transaction_deferrable') AS d
SELECT now() = statement_timestamp() AS same, 'now'::timestamptz = now() AS fresh, pg_current_xact_id_if_assigned() AS xid
SELECT name, setting FROM pg_settings WHERE context IN ('user', 'superuser') AND name !~ '\.|^(application_name|tcp_|lc_)' ORDER BY 1
SET work_mem = '77MB'
SET LOCAL work_mem = '77MB'
SET search_path = shadow; INSERT INTO note VALUES ('shadowed')
SELECT set_config('work_mem', '66MB', false) AS a, current_setting('work_mem') AS b
SET LOCAL app.owner = 'other'; SELECT body FROM secret ORDER BY 1
SET ROLE hat; SELECT current_user AS c, jot(current_user::text) AS j
SET SESSION AUTHORIZATION postgres
SET SESSION CHARACTERISTICS AS TRANSACTION READ ONLY
SET TRANSACTION ISOLATION LEVEL SERIALIZABLE; SELECT jot(current_setting('transaction_isolation'))
SELECT 1; SET TRANSACTION ISOLATION LEVEL REPEATABLE READ
SET TRANSACTION READ ONLY; SELECT jot('refused')
SET LOCAL synchronous_commit = off; SELECT jot('hasty')
SET log_statement = 'none'
SELECT current_setting('work_mem') AS w, current_setting('synchronous_commit') AS s, current_user AS c
RESET ALL
DISCARD ALL
SELECT nextval('ticket') AS a, currval('ticket') AS b, lastval() AS c
SELECT nextval('ticket') AS a
SELECT lastval()
SELECT setseed(0.5); SELECT random()::numeric(6, 5) AS r
PREPARE p AS SELECT * FROM item ORDER BY id; DEALLOCATE p
PREPARE p AS SELECT 1
EXECUTE p
CREATE TEMP TABLE scratch AS SELECT 4 AS n; SELECT jot(n::text) FROM scratch
CREATE TEMP TABLE scratch (n int) ON COMMIT DROP; INSERT INTO scratch VALUES (5) RETURNING n
TABLE scratch
SELECT pg_try_advisory_lock(7) AS got, pg_advisory_unlock(8) AS never_held
SELECT pg_advisory_lock(9), 1 / 0
SELECT count(*) AS n FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()

-- Writing
INSERT INTO item (name, n) VALUES ('d', 4) RETURNING *
INSERT INTO item (name, n) VALUES ('a', 9) ON CONFLICT (name) DO UPDATE SET n = item.n + 1 RETURNING n
UPDATE item SET n = n + 1 WHERE name = 'b'
WITH gone AS (DELETE FROM item WHERE name = 'c' RETURNING name) SELECT jot(name) FROM gone
MERGE INTO item USING (VALUES ('e')) AS s (name) ON item.name = s.name WHEN NOT MATCHED THEN INSERT (name) VALUES (s.name)
SELECT jot('first'); SELECT jot('second')
SELECT jot('undone'); SELECT 1 / 0
SELECT * FROM item ORDER BY id FOR UPDATE
EXPLAIN (ANALYZE, COSTS OFF, TIMING OFF, SUMMARY OFF, BUFFERS OFF) INSERT INTO note VALUES ('explained')
INSERT INTO secret VALUES ('other', 'forged')
SELECT lo_from_bytea(4242, 'large') AS id
SELECT convert_from(lo_get(4242), 'UTF8') AS body
TRUNCATE note

-- Errors
SELEC 1
SELECT jot('never'); SELEC 1
SELECT nam FROM item
SELECT no_such_function(1)
SELECT 11::small
SELECT 'glad'::mood
SELECT 10 / (3 - n) AS q FROM generate_series(1, 5) AS n
INSERT INTO item (name) VALUES ('a')
UPDATE item SET n = -1 WHERE name = 'a'
SELECT rolpassword FROM pg_authid
DO 'BEGIN RAISE ''own é'' USING ERRCODE = ''AB123'', DETAIL = ''why'', HINT = ''how''; END'
DO 'BEGIN ASSERT false; END'
DO 'BEGIN PERFORM 1 / 0; EXCEPTION WHEN division_by_zero THEN PERFORM jot(SQLERRM); END'
DO 'BEGIN RAISE DEBUG ''d''; RAISE LOG ''l''; RAISE NOTICE ''n''; RAISE WARNING ''w'' USING HINT = ''h''; END'
SET statement_timeout = 20; SELECT pg_sleep(60)
SELECT pg_cancel_backend(pg_backend_pid()), pg_sleep(60)
CREATE FUNCTION pg_temp.deep() RETURNS int LANGUAGE plpgsql AS 'BEGIN RETURN pg_temp.deep(); END'; SELECT pg_temp.deep()
LOCK item
SET CONSTRAINTS ALL IMMEDIATE
DECLARE c CURSOR FOR SELECT 1

-- What runs at the commit
INSERT INTO part VALUES (99)
INSERT INTO part VALUES (98); INSERT INTO item (id) VALUES (98)
SET LOCAL work_mem = '55MB'; INSERT INTO late VALUES ('SELECT jot(current_setting(''work_mem'') || current_query())')
SET LOCAL ROLE hat; INSERT INTO late VALUES ('SELECT jot(current_user::text)')
INSERT INTO late VALUES ('INSERT INTO late VALUES (''NOTIFY news, ''''twice deferred'''''')')
INSERT INTO late VALUES ('SELECT 1 / 0')
SET statement_timeout = '1s'; INSERT INTO late VALUES ('SELECT pg_sleep(1.1)')
DECLARE c CURSOR WITH HOLD FOR SELECT jot('held')
DECLARE c CURSOR WITH HOLD FOR SELECT 1 / (3 - n) FROM generate_series(1, 5) AS n
DECLARE c CURSOR FOR SELECT jot('unread')
DECLARE c SCROLL CURSOR FOR SELECT n FROM generate_series(1, 9) AS n; MOVE 5 c; FETCH BACKWARD 2 c

-- Notifications
NOTIFY news, 'one'
NOTIFY news, 'same'; NOTIFY news, 'same'; SELECT pg_notify('news', 'other')
NOTIFY news, 'undone'; SELECT 1 / 0
DO 'BEGIN BEGIN NOTIFY news, ''inner''; RAISE ''x''; EXCEPTION WHEN OTHERS THEN NOTIFY news, ''handler''; END; END'
UNLISTEN *

-- Statements that commit
CALL batches(9)
CALL batches(3)
SELECT count(*) AS n FROM pg_cursors
SELECT 1; CALL batches(9)
DO 'BEGIN PERFORM jot(''kept''); COMMIT AND CHAIN; PERFORM jot(''dropped''); ROLLBACK; END'
DO 'BEGIN SET work_mem = ''44MB''; SET ROLE hat; COMMIT; PERFORM 1 / 0; END'
SELECT current_setting('work_mem') AS w, current_user AS c
VACUUM (ANALYZE) item
SELECT 1; VACUUM item
CREATE INDEX CONCURRENTLY by_n ON item (n)
REINDEX INDEX CONCURRENTLY by_n
CREATE UNIQUE INDEX CONCURRENTLY broken ON big ((n % 2))
DROP INDEX CONCURRENTLY broken

-- Definitions, and statements that are repeated across their change
CREATE TABLE made AS SELECT 1 AS n
CREATE TABLE IF NOT EXISTS made ()
SELECT n INTO copied FROM made
CREATE MATERIALIZED VIEW summed AS SELECT sum(n) FROM made
REFRESH MATERIALIZED VIEW summed
COMMENT ON TABLE made IS 'x'; GRANT SELECT ON made TO hat
DROP TABLE made
TABLE made
TABLE made
ALTER TABLE made ADD m int DEFAULT 2
TABLE made
DROP TABLE made, copied CASCADE
TABLE made
SELECT 'sad'::mood AS m
SELECT 'sad'::mood AS m
ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'
SELECT 'sad'::mood AS m
SELECT 7::small AS n
SELECT 7::small AS n
ALTER DOMAIN small ADD CHECK (VALUE < 5)
SELECT 7::small AS n
CREATE TEXT SEARCH CONFIGURATION words (COPY = simple)
SELECT to_tsvector('words', 'cats')::text AS v
SELECT to_tsvector('words', 'cats')::text AS v
DROP TEXT SEARCH CONFIGURATION words; CREATE TEXT SEARCH CONFIGURATION words (COPY = english)
SELECT to_tsvector('words', 'cats')::text AS v
