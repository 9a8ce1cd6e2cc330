CREATE TABLE outlast.submission (
    instance bigint NOT NULL,
    stamp bigint NOT NULL,
    created_at timestamptz NOT NULL,
    -- Its place in the queue of keys to forget. It moves back while the instance runs.
    filed_at timestamptz NOT NULL,
    owner oid NOT NULL,
    owner_name text NOT NULL,
    workflow text COLLATE "C" NOT NULL,
    key text COLLATE "C" NOT NULL,
    -- SHA-256 of the input's jsonb text.
    input_hash bytea NOT NULL,
    PRIMARY KEY (workflow, key)
) USING heap;
CREATE INDEX submission_instance ON outlast.submission (instance);
COMMENT ON INDEX outlast.submission_instance IS 'Finds the key of an instance that has been purged.';
CREATE INDEX submission_expiry ON outlast.submission (stamp, filed_at, instance);
COMMENT ON INDEX outlast.submission_expiry IS 'The queue of keys to forget.';
COMMENT ON TABLE outlast.submission IS 'The keys given to df.submit, which may outlast their instances.';

CREATE TABLE outlast.signal_key (
    instance bigint NOT NULL,
    key text COLLATE "C" NOT NULL,
    PRIMARY KEY (instance, key)
) USING heap;
COMMENT ON TABLE outlast.signal_key IS 'The deduplication keys that df.send has seen for each instance.';

CREATE FUNCTION df.submit(
    name text, input jsonb DEFAULT '{}', key text DEFAULT NULL, queue text DEFAULT NULL, priority integer DEFAULT 0,
    run_at timestamptz DEFAULT NULL, partition_key text DEFAULT NULL, label text DEFAULT NULL
) RETURNS text LANGUAGE c AS 'MODULE_PATHNAME', 'df_submit_wrapper';
COMMENT ON FUNCTION df.submit IS 'Starts a named workflow when this transaction commits. The same key gives the same id.';

CREATE FUNCTION df.find(name text, key text) RETURNS text
    STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'df_find_wrapper';
COMMENT ON FUNCTION df.find IS 'The id of the instance that was submitted with this key, or NULL.';

CREATE FUNCTION df.send(id text, signal_name text, data jsonb DEFAULT '{}', dedupe_key text DEFAULT NULL) RETURNS text
    LANGUAGE c AS 'MODULE_PATHNAME', 'df_send_wrapper';
COMMENT ON FUNCTION df.send IS 'Sends a signal at commit, and answers delivered, buffered, duplicate or finished.';

CREATE FUNCTION df.test(graph text, input jsonb DEFAULT '{}', mocks jsonb DEFAULT NULL, signals jsonb DEFAULT NULL)
    RETURNS SETOF df.history_entry LANGUAGE c AS 'MODULE_PATHNAME', 'df_test_wrapper';
COMMENT ON FUNCTION df.test IS 'Runs a graph or named workflow in this transaction, in virtual time, and gives its history.';

CREATE FUNCTION df.pause(id text) RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'df_pause_wrapper';
COMMENT ON FUNCTION df.pause IS 'Keeps an instance from starting further steps. False if it has ended.';

CREATE FUNCTION df.resume(id text) RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'df_resume_wrapper';
COMMENT ON FUNCTION df.resume IS 'Lets a paused instance go on. False if it has ended.';

CREATE FUNCTION df.retry_failed(id text) RETURNS text LANGUAGE c AS 'MODULE_PATHNAME', 'df_retry_failed_wrapper';
COMMENT ON FUNCTION df.retry_failed IS 'Has an instance go on from its failed step, or run its failed undos again.';

CREATE FUNCTION df.fork(id text, node_id text) RETURNS text LANGUAGE c AS 'MODULE_PATHNAME', 'df_fork_wrapper';
COMMENT ON FUNCTION df.fork IS 'Starts a new instance from a step of another, and returns its id.';
