-- What holds for every object, done once so that no new one can be forgotten.
DO $$
DECLARE
    object record;
BEGIN
    SET LOCAL search_path = pg_catalog, pg_temp;
    FOR object IN
        SELECT c.oid::regclass AS name, c.relkind, n.nspname, c.oid = ANY (e.extconfig) AS is_dumped
        FROM pg_class AS c
        JOIN pg_namespace AS n ON n.oid = c.relnamespace, pg_extension AS e
        WHERE e.extname = 'pg_outlast' AND n.nspname IN ('df', 'net', 'outlast') AND c.relkind IN ('r', 'S')
    LOOP
        IF object.is_dumped IS NOT TRUE AND object.name <> 'outlast.installation'::regclass THEN
            PERFORM pg_extension_config_dump(object.name, '');
        END IF;
        -- With no policy, a stray GRANT or pg_write_all_data still reads and writes nothing.
        IF object.relkind = 'r' AND object.nspname = 'outlast' THEN
            EXECUTE format('ALTER TABLE %s ENABLE ROW LEVEL SECURITY', object.name);
        END IF;
    END LOOP;

    -- These trust their first argument to be the caller: see src/api/delegate.rs.
    FOR object IN
        SELECT p.oid::regprocedure AS name FROM pg_proc AS p
        WHERE p.pronamespace = 'outlast'::regnamespace AND p.proargnames[1] = 'caller'
    LOOP
        EXECUTE format('REVOKE ALL ON FUNCTION %s FROM PUBLIC', object.name);
    END LOOP;
END
$$;

-- pg_dump restores materialized views last of all, after users' keys and grants, also with --jobs.
-- This one's refresh therefore marks the end of a restore. Creating it wakes the workers for the first time.
CREATE MATERIALIZED VIEW outlast.restored AS SELECT outlast.adopt() AS adopted_rows;
COMMENT ON MATERIALIZED VIEW outlast.restored IS 'Refreshed at the end of a restore, which adopts the restored work.';
SELECT pg_catalog.pg_extension_config_dump('outlast.restored', '');
