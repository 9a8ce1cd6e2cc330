-- Replaces pg_net with pg_outlast in this database, keeping its ids, queued requests and responses.
-- Run it as a superuser, in one transaction with the grants that preflight.sql listed:
--     psql -X --single-transaction -f cutover.sql -f grants.sql

\set ON_ERROR_STOP on

-- This also fails outside a transaction, where an error halfway would lose the requests.
LOCK net.http_request_queue, net._http_response;

CREATE TEMP TABLE pg_net_requests ON COMMIT DROP AS
SELECT id, method::text, url, headers, body, timeout_milliseconds FROM net.http_request_queue;
CREATE TEMP TABLE pg_net_responses ON COMMIT DROP AS
SELECT id, status_code, content_type, headers, content, timed_out, error_msg, created FROM net._http_response;
CREATE TEMP TABLE pg_net_next ON COMMIT DROP AS
SELECT nextval(pg_get_serial_sequence('net.http_request_queue', 'id')) AS id;

DROP EXTENSION pg_net;
DROP SCHEMA IF EXISTS net;
CREATE EXTENSION pg_outlast;

SELECT setval(pg_get_serial_sequence('net.http_request_queue', 'id'), id, false) AS next_request_id FROM pg_temp.pg_net_next;
INSERT INTO net._http_response (id, status_code, content_type, headers, content, timed_out, error_msg, created)
TABLE pg_temp.pg_net_responses;
INSERT INTO net.http_request_queue (id, method, url, headers, body, timeout_milliseconds)
TABLE pg_temp.pg_net_requests;
