CREATE FUNCTION df.start(
    fut text, label text DEFAULT NULL, database text DEFAULT NULL, transaction_mode text DEFAULT 'caller'
) RETURNS text LANGUAGE c AS 'MODULE_PATHNAME', 'df_start_wrapper';
COMMENT ON FUNCTION df.start IS 'Starts a workflow when this transaction commits, and returns its id.';

CREATE FUNCTION df.status(instance_id text) RETURNS text
    STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'df_status_wrapper';
COMMENT ON FUNCTION df.status IS 'pending, running, completed, failed or cancelled; NULL for an unknown id.';

CREATE FUNCTION df.result(instance_id text) RETURNS text
    STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'df_result_wrapper';
COMMENT ON FUNCTION df.result IS 'A completed instance''s result as JSON, or {"error": ...} for a failed one.';

CREATE FUNCTION df.await_instance(instance_id text, timeout_seconds integer DEFAULT 30) RETURNS text
    STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'df_await_instance_wrapper';
COMMENT ON FUNCTION df.await_instance IS 'Waits for an instance to end, and returns its status.';

CREATE FUNCTION df.wait_for_completion(instance_id text, timeout_seconds integer DEFAULT 30) RETURNS text
    STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'df_wait_for_completion_wrapper';
COMMENT ON FUNCTION df.wait_for_completion IS 'Deprecated: use df.await_instance.';

CREATE FUNCTION df.signal(instance_id text, signal_name text, signal_data text DEFAULT '{}') RETURNS text
    STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'df_signal_wrapper';
COMMENT ON FUNCTION df.signal IS 'Sends a signal when this transaction commits. It is kept until a wait takes it.';

CREATE FUNCTION df.cancel(instance_id text, reason text DEFAULT 'Cancelled by user') RETURNS text
    STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'df_cancel_wrapper';
COMMENT ON FUNCTION df.cancel IS 'Cancels an instance when this transaction commits, interrupting what it is running.';
