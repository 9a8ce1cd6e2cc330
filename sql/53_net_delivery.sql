CREATE FUNCTION net.http_request(
    method text, url text, params jsonb DEFAULT NULL, headers jsonb DEFAULT NULL,
    body jsonb DEFAULT NULL, text_body text DEFAULT NULL, form_body jsonb DEFAULT NULL, binary_body bytea DEFAULT NULL,
    timeout_milliseconds integer DEFAULT 5000, follow_redirects boolean DEFAULT true, not_before timestamptz DEFAULT NULL,
    dedup_key text DEFAULT NULL, order_key text DEFAULT NULL, order_scope regclass DEFAULT NULL,
    store_failures_only boolean DEFAULT false,
    max_attempts integer DEFAULT 1, retry_delay interval DEFAULT '1 second', retry_backoff double precision DEFAULT 2,
    retry_max_delay interval DEFAULT NULL, retry_statuses integer[] DEFAULT NULL,
    on_response regproc DEFAULT NULL
) RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'net_http_request_wrapper';
COMMENT ON FUNCTION net.http_request IS 'Sends any request when this transaction commits, and returns its id.';

CREATE FUNCTION net.http_cancel(request_id bigint) RETURNS boolean
    STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'net_http_cancel_wrapper';
COMMENT ON FUNCTION net.http_cancel IS 'Ends a request with an error, and stops its transfer. False if it had ended.';

CREATE FUNCTION net.http_redeliver(request_id bigint) RETURNS boolean
    STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'net_http_redeliver_wrapper';
COMMENT ON FUNCTION net.http_redeliver IS 'Puts a dead letter back in the queue. False if there is none with this id.';
REVOKE ALL ON FUNCTION net.http_request, net.http_cancel, net.http_redeliver FROM PUBLIC;

CREATE TYPE net.http_outcome AS (
    id bigint, status net.request_status, message text, status_code integer, headers jsonb, content text
);
COMMENT ON TYPE net.http_outcome IS 'A row of net.http_wait.';

CREATE FUNCTION net.http_wait(request_ids bigint[], timeout interval DEFAULT NULL) RETURNS SETOF net.http_outcome ROWS 10
BEGIN ATOMIC
    SELECT o.id, o.status::net.request_status, o.message, o.status_code, o.headers, o.content
    FROM net._outcomes(request_ids, timeout) AS o;
END;
COMMENT ON FUNCTION net.http_wait(bigint[], interval) IS 'Waits until the requests have ended or the timeout has passed.';

CREATE FUNCTION net.http_wait(request_id bigint, timeout interval DEFAULT NULL) RETURNS SETOF net.http_outcome ROWS 1
BEGIN ATOMIC
    SELECT * FROM net.http_wait(ARRAY[request_id], timeout);
END;
COMMENT ON FUNCTION net.http_wait(bigint, interval) IS 'Waits until the request has ended or the timeout has passed.';

CREATE VIEW net.http_attempts WITH (security_invoker) AS
SELECT r.id AS request_id, a.attempt, to_timestamp(a.started_at / 1e6) AS started_at,
    to_timestamp(a.ended_at / 1e6) AS ended_at,
       a.status_code, a.content, a.timed_out, a.error_msg, to_timestamp(a.retry_at / 1e6) AS retry_at
FROM (
    SELECT id, attempts FROM net.http_request_queue WHERE attempts IS NOT NULL
    -- A dead letter has the same history as its response, and outlives it.
    UNION SELECT id, attempts FROM net._http_response WHERE attempts IS NOT NULL
    UNION SELECT id, attempts FROM net.http_dead_letters
) AS r, jsonb_to_recordset(r.attempts) AS a (
    attempt integer, started_at bigint, ended_at bigint, status_code integer, content text, timed_out boolean,
    error_msg text, retry_at bigint
);
COMMENT ON VIEW net.http_attempts IS 'Each attempt of the requests that asked for retries, or that a server dropped.';

CREATE VIEW net.http_callbacks WITH (security_barrier) AS
SELECT substring(label FROM '^net\.on_response (\d{1,18})$')::bigint AS request_id, id AS instance_id, status,
       error ->> 'message' AS error, created_at, ended_at
FROM df.runs WHERE label LIKE 'net.on\_response %';
COMMENT ON VIEW net.http_callbacks IS 'The current role''s calls of on_response.';
GRANT SELECT ON net.http_attempts, net.http_callbacks TO PUBLIC;

CREATE FUNCTION net._webhook_request(
    url text, headers jsonb, body jsonb, timeout_milliseconds integer, order_key text, order_scope regclass,
    store_failures_only boolean, max_attempts integer, retry_delay interval, retry_backoff double precision,
    retry_max_delay interval, retry_statuses integer[], on_response regproc
) RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'net_webhook_request_wrapper';
COMMENT ON FUNCTION net._webhook_request IS 'The POST of net.webhook, for roles that may call net.http_request.';

CREATE FUNCTION net.webhook() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    options constant jsonb := coalesce(TG_ARGV[1], '{}');
    new_row constant jsonb := to_jsonb(NEW);
    old_row constant jsonb := to_jsonb(OLD);
    unknown text;
    key_values jsonb;
BEGIN
    IF TG_WHEN <> 'AFTER' OR TG_LEVEL <> 'ROW' OR TG_NARGS NOT IN (1, 2) OR jsonb_typeof(options) <> 'object' THEN
        RAISE trigger_protocol_violated USING
            MESSAGE = 'net.webhook must be fired AFTER, FOR EACH ROW, with a URL and optionally a JSON object';
    END IF;
    SELECT key INTO unknown FROM jsonb_object_keys(options - '{order_by, headers, timeout_milliseconds, store_failures_only,
        max_attempts, retry_delay, retry_backoff, retry_max_delay, retry_statuses, on_response}'::text[]) AS key;
    IF FOUND THEN
        RAISE invalid_parameter_value USING MESSAGE = format('net.webhook has no option "%s"', unknown);
    END IF;

    -- No writer's search_path may choose the function.
    IF to_regproc(options ->> 'on_response') IS NULL AND options ->> 'on_response' IS NOT NULL THEN
        RAISE undefined_function USING
            MESSAGE = format('on_response "%s" does not name exactly one function', options ->> 'on_response'),
            HINT = 'Give the function''s schema with its name.';
    END IF;

    IF options ? 'order_by' THEN
        SELECT coalesce(jsonb_agg(coalesce(new_row, old_row) -> name), '[]'),
            min(name) FILTER (WHERE NOT coalesce(new_row, old_row) ? name)
        INTO key_values, unknown
        FROM jsonb_array_elements_text('[]' || (options -> 'order_by')) AS name;
        IF unknown IS NOT NULL THEN
            RAISE undefined_column USING MESSAGE = format('column "%s" of order_by does not exist', unknown);
        END IF;
    END IF;

    PERFORM net._webhook_request(TG_ARGV[0],
        body => jsonb_build_object('type', TG_OP, 'schema', TG_TABLE_SCHEMA, 'table', TG_TABLE_NAME,
                                   'record', new_row, 'old_record', old_row),
        order_key => encode(sha256(convert_to(TG_NAME || ' ' || key_values::text, getdatabaseencoding())), 'base64'),
        order_scope => coalesce(pg_partition_root(TG_RELID), TG_RELID),
        headers => o.headers, timeout_milliseconds => o.timeout_milliseconds, store_failures_only => o.store_failures_only,
        max_attempts => o.max_attempts, retry_delay => o.retry_delay, retry_backoff => o.retry_backoff,
        retry_max_delay => o.retry_max_delay, retry_statuses => o.retry_statuses, on_response => o.on_response)
    FROM jsonb_to_record(options) AS o (
        headers jsonb, timeout_milliseconds integer, store_failures_only boolean, max_attempts integer, retry_delay interval,
        retry_backoff double precision, retry_max_delay interval, retry_statuses integer[], on_response regproc);
    RETURN NULL;
END
$$;
COMMENT ON FUNCTION net.webhook
    IS 'A row trigger that POSTs each change. Its arguments are a URL and, optionally, a JSON object of options.';
