\echo Use "ALTER EXTENSION pg_outlast UPDATE" to load this file. \quit

DO $$
BEGIN
    CREATE FUNCTION outlast._library_version() RETURNS text
        STABLE LANGUAGE c AS 'MODULE_PATHNAME', 'outlast_library_version_wrapper';
EXCEPTION WHEN undefined_function THEN
    RAISE object_not_in_prerequisite_state USING
        MESSAGE = 'the server is still running the library of pg_outlast 0.1.0',
        HINT = 'A new library is loaded by a restart. Restart the server, and then run this command again.';
END
$$;
COMMENT ON FUNCTION outlast._library_version IS 'The version of the library that the server has loaded.';

-- The library of 0.1.0 checks no version. Without this column it can open nothing, and so holds all work.
ALTER TABLE outlast.installation RENAME token TO stamp_base;
-- From PostgreSQL 18 on, NOT NULL is a constraint that is named after its column.
DO $$
BEGIN
    ALTER TABLE outlast.installation RENAME CONSTRAINT installation_token_not_null TO installation_stamp_base_not_null;
EXCEPTION WHEN undefined_object THEN
    NULL;
END
$$;
