CREATE FUNCTION outlast._validate_endpoint(options text[], catalog oid) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'net_validate_options_wrapper';
COMMENT ON FUNCTION outlast._validate_endpoint IS 'Checks the options of an endpoint or of its user mapping.';

CREATE FOREIGN DATA WRAPPER outlast_http VALIDATOR outlast._validate_endpoint;
COMMENT ON FOREIGN DATA WRAPPER outlast_http
    IS 'Its servers are HTTP endpoints, and its user mappings hold their credentials.';

CREATE FUNCTION net.endpoint(server text, path text DEFAULT '') RETURNS text
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'net_endpoint_wrapper';
COMMENT ON FUNCTION net.endpoint IS 'Names a path of an endpoint, wherever a URL goes.';

CREATE FUNCTION df.endpoint(server text, path text DEFAULT '') RETURNS text
    IMMUTABLE STRICT PARALLEL SAFE LANGUAGE c AS 'MODULE_PATHNAME', 'net_endpoint_wrapper';
COMMENT ON FUNCTION df.endpoint IS 'Names a path of an endpoint, wherever a URL goes.';

CREATE TABLE outlast.endpoint_pause (
    server text COLLATE "C" PRIMARY KEY,
    paused_until timestamptz,
    last_attempt_at timestamptz
) USING heap;
COMMENT ON TABLE outlast.endpoint_pause
    IS 'What holds an endpoint back: a Retry-After, or its last attempt under a low rate limit.';
