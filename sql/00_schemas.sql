\echo Use "CREATE EXTENSION pg_outlast" to load this file. \quit

DO $$
DECLARE
    taken pg_catalog.name;
BEGIN
    SELECT nspname INTO taken FROM pg_catalog.pg_namespace
    WHERE nspname OPERATOR(pg_catalog.=) ANY ('{df,net,outlast}'::pg_catalog.name[]) LIMIT 1;
    IF FOUND THEN
        RAISE duplicate_schema USING
            MESSAGE = pg_catalog.format('schema "%s" already exists', taken),
            DETAIL = 'pg_outlast creates the schemas df, net and outlast, and shares them with nobody.',
            HINT = 'Rename or drop that schema. If it is pg_net''s or pg_durable''s, follow the migration guide.';
    END IF;
END
$$;

CREATE SCHEMA outlast;
COMMENT ON SCHEMA outlast IS 'pg_outlast''s own tables and administration.';
CREATE SCHEMA df;
COMMENT ON SCHEMA df IS 'Durable workflows.';
CREATE SCHEMA net;
COMMENT ON SCHEMA net IS 'Asynchronous HTTP.';

CREATE FUNCTION outlast._require_preload() RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'outlast_require_preload_wrapper';
COMMENT ON FUNCTION outlast._require_preload IS 'Raises unless the library is preloaded.';
SELECT outlast._require_preload();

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

-- Not dumped: a restore makes a new installation, while pg_upgrade keeps this one.
CREATE TABLE outlast.installation (
    stamp_base bigint PRIMARY KEY,
    id uuid NOT NULL,
    created_at timestamptz NOT NULL
) USING heap;
COMMENT ON TABLE outlast.installation IS 'One row that names this installation. Everybody locks this table first.';
INSERT INTO outlast.installation
SELECT pg_catalog.uuid_hash_extended(id, 0), id, pg_catalog.now() FROM pg_catalog.gen_random_uuid() AS id;

CREATE FUNCTION outlast._stamp() RETURNS bigint
    STABLE LANGUAGE c AS 'MODULE_PATHNAME', 'outlast_stamp_wrapper';
COMMENT ON FUNCTION outlast._stamp IS 'The mark on rows that this installation wrote or adopted.';

CREATE FUNCTION outlast._me() RETURNS oid
    STABLE LANGUAGE c AS 'MODULE_PATHNAME', 'outlast_me_wrapper';
COMMENT ON FUNCTION outlast._me IS 'The OID of current_user.';

CREATE FUNCTION outlast._is_superuser() RETURNS boolean
    STABLE LANGUAGE c AS 'MODULE_PATHNAME', 'outlast_is_superuser_wrapper';
COMMENT ON FUNCTION outlast._is_superuser IS 'Whether current_user is a superuser.';

CREATE FUNCTION outlast._survey() RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'outlast_survey_wrapper';
COMMENT ON FUNCTION outlast._survey IS 'Has the workers look for all work afresh once this transaction commits.';
REVOKE ALL ON FUNCTION outlast._survey FROM PUBLIC;

CREATE FUNCTION outlast._id(number bigint) RETURNS text IMMUTABLE STRICT PARALLEL SAFE
    RETURN CASE WHEN number < 4294967296 THEN lpad(to_hex(number), 8, '0') ELSE to_hex(number) END;
COMMENT ON FUNCTION outlast._id IS 'The id of the instance with this number.';
