COMMENT ON VIEW net.http_attempts IS 'Each attempt of the requests that asked for retries, or that a server dropped.';

CREATE FUNCTION net._webhook_request(
    url text, headers jsonb, body jsonb, timeout_milliseconds integer, order_key text, order_scope regclass,
    store_failures_only boolean, max_attempts integer, retry_delay interval, retry_backoff double precision,
    retry_max_delay interval, retry_statuses integer[], on_response regproc
) RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'net_webhook_request_wrapper';
COMMENT ON FUNCTION net._webhook_request IS 'The POST of net.webhook, for roles that may call net.http_request.';

CREATE OR REPLACE FUNCTION net.webhook() RETURNS trigger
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
