-- What df.grant_usage gives. Functions are open to everybody unless listed here: USAGE on the schema is the gate.
CREATE FUNCTION outlast._usage(include_http boolean, with_grant boolean) RETURNS SETOF text IMMUTABLE
BEGIN ATOMIC
    SELECT privilege
    FROM (VALUES
        (true, 'USAGE ON SCHEMA df, outlast'),
        (true, 'SELECT ON df.instances, df.nodes, df.runs, df.waiting, outlast.workers'),
        (true, 'SELECT ON df.workflows, df.workflow_grants, df.queues, df.schedules'),
        (true, 'SELECT, INSERT, UPDATE, DELETE ON df.vars'),
        (true, 'SELECT ON outlast.metrics'),
        (include_http, 'EXECUTE ON FUNCTION df.http, df.http_multipart'),
        (with_grant, 'EXECUTE ON FUNCTION df.metrics, df.grant_usage, df.revoke_usage')
    ) AS privileges (wanted, privilege)
    WHERE wanted
    UNION ALL
    SELECT net._usage(include_http, with_grant);
END;
COMMENT ON FUNCTION outlast._usage IS 'The privileges that df.grant_usage gives.';

CREATE FUNCTION outlast._grantee(role_name text) RETURNS text IMMUTABLE STRICT
    RETURN CASE WHEN lower(role_name) = 'public' THEN 'PUBLIC' ELSE quote_ident(role_name) END;
COMMENT ON FUNCTION outlast._grantee IS 'A role''s name as GRANT takes it.';

CREATE FUNCTION df.grant_usage(p_role text, include_http boolean DEFAULT false, with_grant boolean DEFAULT false)
RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    privilege text;
BEGIN
    IF p_role IS NULL THEN
        RAISE null_value_not_allowed USING MESSAGE = 'p_role cannot be NULL';
    END IF;
    FOR privilege IN SELECT outlast._usage(include_http, with_grant) LOOP
        EXECUTE format('GRANT %s TO %s %s', privilege, outlast._grantee(p_role),
                       CASE WHEN with_grant THEN 'WITH GRANT OPTION' END);
    END LOOP;
    RAISE NOTICE 'granted df usage privileges to "%"', p_role;
END
$$;
COMMENT ON FUNCTION df.grant_usage IS 'Lets a role run workflows; and, if asked, send HTTP, and grant the same to others.';

CREATE FUNCTION df.revoke_usage(p_role text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    privilege text;
BEGIN
    IF p_role IS NULL THEN
        RAISE null_value_not_allowed USING MESSAGE = 'p_role cannot be NULL';
    END IF;
    -- Backwards, so that a role that revokes its own grant can reach the schemas until the end.
    FOR privilege IN SELECT u.privilege FROM outlast._usage(true, true) WITH ORDINALITY AS u (privilege, n) ORDER BY n DESC LOOP
        BEGIN
            EXECUTE format('REVOKE %s FROM %s CASCADE', privilege, outlast._grantee(p_role));
        EXCEPTION WHEN insufficient_privilege THEN
            -- The caller never had this one, and so never granted it.
        END;
    END LOOP;
    RAISE NOTICE 'revoked df usage privileges from "%"', p_role;
END
$$;
COMMENT ON FUNCTION df.revoke_usage IS 'Takes back what df.grant_usage gave.';

REVOKE ALL ON FUNCTION df.grant_usage, df.revoke_usage FROM PUBLIC;
