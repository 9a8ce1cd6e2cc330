-- pg_net's interface. Callers name these arguments and GRANT by these signatures, so they never change.
CREATE FUNCTION net.http_get(
    url text, params jsonb DEFAULT '{}', headers jsonb DEFAULT '{}', timeout_milliseconds integer DEFAULT 5000
) RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'net_http_get_wrapper';
COMMENT ON FUNCTION net.http_get IS 'Sends a GET when this transaction commits, and returns its id.';

CREATE FUNCTION net.http_post(
    url text, body jsonb DEFAULT '{}', params jsonb DEFAULT '{}',
    headers jsonb DEFAULT '{"Content-Type": "application/json"}', timeout_milliseconds integer DEFAULT 5000
) RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'net_http_post_wrapper';
COMMENT ON FUNCTION net.http_post IS 'Sends a POST of JSON when this transaction commits, and returns its id.';

CREATE FUNCTION net.http_delete(
    url text, params jsonb DEFAULT '{}', headers jsonb DEFAULT '{}', timeout_milliseconds integer DEFAULT 5000,
    body jsonb DEFAULT NULL
) RETURNS bigint LANGUAGE c AS 'MODULE_PATHNAME', 'net_http_delete_wrapper';
COMMENT ON FUNCTION net.http_delete IS 'Sends a DELETE when this transaction commits, and returns its id.';

CREATE TYPE net.request_status AS ENUM ('PENDING', 'SUCCESS', 'ERROR');
COMMENT ON TYPE net.request_status IS 'SUCCESS means that a response came, whatever its status code.';
CREATE TYPE net.http_response AS (status_code integer, headers jsonb, body text);
COMMENT ON TYPE net.http_response IS 'A response.';
CREATE TYPE net.http_response_result AS (status net.request_status, message text, response net.http_response);
COMMENT ON TYPE net.http_response_result IS 'How a request stands.';

CREATE FUNCTION net._outcomes(request_ids bigint[], timeout interval)
RETURNS TABLE (id bigint, status text, message text, status_code integer, headers jsonb, content text)
    ROWS 10 LANGUAGE c AS 'MODULE_PATHNAME', 'net_outcomes_wrapper';
COMMENT ON FUNCTION net._outcomes IS 'The work of net.http_wait.';

CREATE FUNCTION net._http_collect_response(request_id bigint, async boolean DEFAULT true)
RETURNS net.http_response_result STRICT
BEGIN ATOMIC
    SELECT o.status::net.request_status, o.message,
           CASE WHEN o.status = 'SUCCESS' THEN (o.status_code, o.headers, o.content)::net.http_response END
    FROM net._outcomes(ARRAY[request_id], CASE WHEN async THEN interval '0' END) AS o;
END;
COMMENT ON FUNCTION net._http_collect_response IS 'How a request stands; with async => false, once it has ended.';

CREATE FUNCTION net.http_collect_response(request_id bigint, async boolean DEFAULT true)
RETURNS net.http_response_result STRICT
    RETURN net._http_collect_response(request_id, async);
COMMENT ON FUNCTION net.http_collect_response IS 'Deprecated: use net.http_wait.';

CREATE FUNCTION net._await_response(request_id bigint) RETURNS boolean
    STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'net_await_response_wrapper';
COMMENT ON FUNCTION net._await_response IS 'Waits, with no limit, until there is a response with this id.';

CREATE FUNCTION net._urlencode_string(string varchar) RETURNS text
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'net_urlencode_wrapper';
COMMENT ON FUNCTION net._urlencode_string IS 'Percent-encodes text.';

CREATE FUNCTION net._encode_url_with_params_array(url text, params_array text[]) RETURNS text
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'net_url_with_params_wrapper';
COMMENT ON FUNCTION net._encode_url_with_params_array IS 'Adds encoded name=value pairs to a URL''s query.';

CREATE FUNCTION net.wake() RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'net_wake_wrapper';
COMMENT ON FUNCTION net.wake IS 'Has the dispatcher read the queue and the endpoints afresh once this transaction commits.';

CREATE FUNCTION net.check_worker_is_up() RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'net_check_worker_is_up_wrapper';
COMMENT ON FUNCTION net.check_worker_is_up IS 'Raises if a request made now would not be sent.';

CREATE FUNCTION net.wait_until_running() RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'net_wait_until_running_wrapper';
COMMENT ON FUNCTION net.wait_until_running IS 'Waits until requests can be sent.';

CREATE FUNCTION net.worker_restart() RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'net_worker_restart_wrapper';
COMMENT ON FUNCTION net.worker_restart
    IS 'Reloads the configuration, and replaces this database''s dispatcher.';

REVOKE ALL ON FUNCTION net.http_get, net.http_post, net.http_delete, net.wake, net.worker_restart FROM PUBLIC;
