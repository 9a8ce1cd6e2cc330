-- Everybody may use schema net and read their own rows. What sends or changes anything needs these.
CREATE FUNCTION net._usage(may_send boolean, is_admin boolean) RETURNS SETOF text IMMUTABLE
BEGIN ATOMIC
    SELECT privilege
    FROM (VALUES
        (may_send, 'EXECUTE ON FUNCTION net.http_get, net.http_post, net.http_delete, net.http_request'),
        (may_send, 'EXECUTE ON FUNCTION net.http_cancel, net.http_redeliver, net.wake'),
        (may_send, 'INSERT (method, url, headers, body, timeout_milliseconds) ON net.http_request_queue'),
        (may_send, 'USAGE ON SEQUENCE net.http_request_queue_id_seq'),
        (may_send OR is_admin, 'DELETE ON net._http_response, net.http_dead_letters'),
        (is_admin, 'DELETE ON net.http_request_queue'),
        (is_admin, 'TRUNCATE ON net.http_request_queue, net._http_response, net.http_dead_letters'),
        (is_admin, 'EXECUTE ON FUNCTION net.grant_usage, net.revoke_usage, net.worker_restart')
    ) AS privileges (wanted, privilege)
    WHERE wanted;
END;
COMMENT ON FUNCTION net._usage IS 'The privileges of a sender and of an admin.';
GRANT USAGE ON SCHEMA net TO PUBLIC;

CREATE FUNCTION net.grant_usage(p_role text, with_grant boolean DEFAULT false) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    -- An admin also reaches outlast.health(). That stays after a revoke, since df's users need it too.
    PERFORM outlast._set_usage(
        p_role, ARRAY(SELECT net._usage(true, with_grant) UNION ALL SELECT 'USAGE ON SCHEMA outlast' WHERE with_grant),
        true, with_grant);
END
$$;
COMMENT ON FUNCTION net.grant_usage
    IS 'Lets a role send requests; and, if asked, see everybody''s and grant the same to others.';

CREATE FUNCTION net.revoke_usage(p_role text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM outlast._set_usage(p_role, ARRAY(SELECT net._usage(true, true)), false);
END
$$;
COMMENT ON FUNCTION net.revoke_usage IS 'Takes back what net.grant_usage gave.';
REVOKE ALL ON FUNCTION net.grant_usage, net.revoke_usage FROM PUBLIC;

CREATE FUNCTION net._is_admin() RETURNS boolean STABLE
    RETURN has_function_privilege('net.grant_usage'::regproc, 'EXECUTE');
COMMENT ON FUNCTION net._is_admin IS 'Whether current_user sees every role''s requests.';
