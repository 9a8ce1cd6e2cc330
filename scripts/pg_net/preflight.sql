-- Lists what must change before pg_outlast replaces pg_net in this database. It changes nothing.
-- Run it as a superuser: psql -X -f preflight.sql

\set ON_ERROR_STOP on
BEGIN;
SET LOCAL search_path = pg_catalog, pg_temp;

-- Every piece of SQL that the database holds, with each role that it may run as.
CREATE TEMP TABLE source (place text, body text, role oid);

WITH routine AS (
    SELECT p.*, p.prosrc || coalesce(pg_get_function_sqlbody(p.oid), '') AS body
    FROM pg_proc p
    WHERE p.pronamespace::regnamespace::text NOT IN ('pg_catalog', 'information_schema', 'net')
), role AS (
    SELECT oid FROM pg_roles WHERE rolname !~ '^pg_'
)
INSERT INTO source
SELECT 'function ' || f.oid::regprocedure, f.body, r.oid
FROM routine f JOIN role r ON CASE
    WHEN f.prosecdef THEN r.oid = f.proowner
    ELSE f.prorettype <> 'trigger'::regtype
        AND has_function_privilege(r.oid, f.oid, 'EXECUTE') AND has_schema_privilege(r.oid, f.pronamespace, 'USAGE')
END
WHERE f.body ~* 'http_(get|post|delete|request_queue)'
UNION ALL
SELECT format('trigger %I on %s', t.tgname, t.tgrelid::regclass), f.body || ' ' || pg_get_triggerdef(t.oid), r.oid
FROM pg_trigger t JOIN routine f ON f.oid = t.tgfoid JOIN role r ON CASE
    WHEN f.prosecdef THEN r.oid = f.proowner
    ELSE has_any_column_privilege(r.oid, t.tgrelid, 'INSERT, UPDATE')
        OR has_table_privilege(r.oid, t.tgrelid, 'DELETE, TRUNCATE')
END;

DO $$
DECLARE
    statements regclass := (
        SELECT format('%s.pg_stat_statements', extnamespace::regnamespace)
        FROM pg_extension WHERE extname = 'pg_stat_statements'
    );
BEGIN
    IF to_regclass('cron.job') IS NOT NULL THEN
        INSERT INTO source SELECT 'cron job ' || jobid, command, to_regrole(quote_ident(username)) FROM cron.job;
    END IF;
    IF statements IS NOT NULL AND current_setting('shared_preload_libraries') ~ 'pg_stat_statements' THEN
        EXECUTE format(
            'INSERT INTO source SELECT ''a recent statement'', query, userid FROM %s
             WHERE dbid = (SELECT oid FROM pg_database WHERE datname = current_database())', statements);
    END IF;
END $$;

DELETE FROM source WHERE body !~* '\mhttp_(get|post|delete)"?\s*\(|\mhttp_request_queue\M';
INSERT INTO source SELECT DISTINCT 'a queued request', url, NULL::oid FROM net.http_request_queue;

WITH mention AS (
    SELECT place, lower(btrim(found[1], '[]')) AS host
    FROM source, regexp_matches(body, 'https?://(?:[^/@\s'']*@)?(\[[0-9a-f:.]+\]|[a-z0-9._-]+)', 'gi') found
), host AS (
    SELECT host, string_agg(DISTINCT place, ', ') AS places, CASE
        WHEN host ~ '^((25[0-5]|2[0-4]\d|1?\d?\d)\.){3}(25[0-5]|2[0-4]\d|1?\d?\d)$' THEN host::inet <<= ANY (
            '{0.0.0.0/8, 10.0.0.0/8, 100.64.0.0/10, 127.0.0.0/8, 169.254.0.0/16, 172.16.0.0/12, 192.0.0.0/24,
              192.0.2.0/24, 192.88.99.0/24, 192.168.0.0/16, 198.18.0.0/15, 198.51.100.0/24, 203.0.113.0/24,
              224.0.0.0/3}'::inet[])
        WHEN host ~ ':' THEN host !~ '^[23][0-9a-f]{3}:'
        -- SQL can't look a name up, so only names that no public DNS serves are certain.
        WHEN host !~ '\.' OR host ~ '\.(localhost|local|internal|lan|corp|svc|home\.arpa)$' THEN true
    END AS private
    FROM mention GROUP BY host
)
SELECT 'grant' AS need, format('SELECT net.grant_usage(%L);', rolname) AS what, string_agg(DISTINCT place, ', ') AS because
FROM source JOIN pg_roles ON oid = role WHERE NOT rolsuper GROUP BY rolname
UNION ALL
SELECT CASE WHEN private THEN 'allow' ELSE 'allow if private' END, host, places FROM host WHERE private IS NOT FALSE
UNION ALL
SELECT 'recreate', pg_get_triggerdef(t.oid) || ';', 'it is dropped with pg_net''s table'
FROM pg_trigger t JOIN pg_class c ON c.oid = t.tgrelid
WHERE c.relnamespace = 'net'::regnamespace AND NOT t.tgisinternal
UNION ALL
SELECT DISTINCT 'set search_path', p.oid::regprocedure::text, 'triggers on net''s tables run with only pg_catalog in the path'
FROM pg_trigger t JOIN pg_class c ON c.oid = t.tgrelid JOIN pg_proc p ON p.oid = t.tgfoid
WHERE c.relnamespace = 'net'::regnamespace AND NOT t.tgisinternal AND coalesce(p.proconfig::text, '') !~ 'search_path='
ORDER BY 1, 2;

ROLLBACK;
