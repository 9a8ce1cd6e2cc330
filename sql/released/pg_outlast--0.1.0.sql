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

-- Not dumped: a restore makes a new installation, while pg_upgrade keeps this one.
CREATE TABLE outlast.installation (
    token bigint PRIMARY KEY,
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

-- The library writes these tables directly, below SQL: no default, check or trigger on them would run.
-- It finds columns and indexes by name. Every row is keyed by its instance, and there are no foreign keys.

CREATE SEQUENCE outlast.instance_number;
COMMENT ON SEQUENCE outlast.instance_number IS 'Numbers instances. An id is its number in hexadecimal.';
CREATE SEQUENCE outlast.message_id;
COMMENT ON SEQUENCE outlast.message_id IS 'Orders signals and inbox messages.';

CREATE TABLE outlast.instance (
    number bigint NOT NULL,
    stamp bigint NOT NULL,
    created_at timestamptz NOT NULL,
    owner oid NOT NULL,
    id varchar COLLATE "C" PRIMARY KEY,
    owner_name text NOT NULL,
    seed bytea NOT NULL,
    label text,
    database text,
    -- One of these two.
    graph text,
    definition bigint,
    -- Children run the versions that were current when this definition was the newest.
    pinned bigint,
    -- JSON in UTF-8, whatever the database's encoding.
    input bytea,
    variables bytea,
    key text,
    run_at timestamptz,
    queue text,
    partition_key text,
    priority integer,
    parent bigint,
    parent_task bigint,
    depth integer
) USING heap;
CREATE INDEX instance_created ON outlast.instance (created_at);
COMMENT ON INDEX outlast.instance_created IS 'Lists instances newest first.';
CREATE INDEX instance_label ON outlast.instance (label, created_at) WHERE label IS NOT NULL;
COMMENT ON INDEX outlast.instance_label IS 'Finds instances by label.';
CREATE INDEX instance_parent ON outlast.instance (parent, parent_task) WHERE parent IS NOT NULL;
COMMENT ON INDEX outlast.instance_parent IS 'Finds the child of a call step.';
COMMENT ON TABLE outlast.instance IS 'What never changes about each workflow instance.';

CREATE TABLE outlast.cursor (
    instance bigint NOT NULL,
    era bigint NOT NULL,
    stamp bigint NOT NULL,
    version bigint NOT NULL,
    records bigint NOT NULL,
    updated_at timestamptz NOT NULL,
    owner oid NOT NULL,
    target oid NOT NULL,
    cancelled boolean NOT NULL,
    paused boolean NOT NULL,
    undoing boolean NOT NULL,
    -- Until it starts, or goes on after a repair: when it may. Infinity waits for its queue.
    start_at timestamptz,
    started_at timestamptz,
    ready_at timestamptz,
    wake_at timestamptz,
    attempts bytea,
    state bytea,
    PRIMARY KEY (instance, era)
-- The state is rewritten at every step, so it is not worth compressing.
) USING heap WITH (fillfactor = 70, toast_tuple_target = 8160, autovacuum_vacuum_scale_factor = 0.05);
CREATE INDEX cursor_ready ON outlast.cursor (stamp, owner, target, ready_at, instance) WHERE ready_at IS NOT NULL;
COMMENT ON INDEX outlast.cursor_ready IS 'The queue of SQL steps of each role.';
CREATE INDEX cursor_wake ON outlast.cursor (stamp, wake_at, instance) WHERE wake_at IS NOT NULL;
COMMENT ON INDEX outlast.cursor_wake IS 'The queue of timers.';
COMMENT ON TABLE outlast.cursor IS 'The state of each unfinished instance, and when it next needs a worker.';

CREATE TABLE outlast.ending (
    instance bigint PRIMARY KEY,
    stamp bigint NOT NULL,
    created_at timestamptz NOT NULL,
    ended_at timestamptz NOT NULL,
    records bigint NOT NULL,
    passes bigint NOT NULL,
    started_at timestamptz,
    failed_undo boolean NOT NULL,
    status text NOT NULL,
    output text NOT NULL,
    error jsonb,
    state bytea NOT NULL
) USING heap;
CREATE INDEX ending_expiry ON outlast.ending (stamp, ended_at, instance) WHERE NOT failed_undo;
COMMENT ON INDEX outlast.ending_expiry IS 'The queue of instances to purge.';
CREATE INDEX ending_failed ON outlast.ending (created_at) WHERE error IS NOT NULL;
COMMENT ON INDEX outlast.ending_failed IS 'Lists failed instances newest first.';
COMMENT ON TABLE outlast.ending IS 'How each finished instance ended.';

CREATE TABLE outlast.journal (
    instance bigint NOT NULL,
    sequence bigint NOT NULL,
    node integer NOT NULL,
    record bytea NOT NULL,
    PRIMARY KEY (instance, sequence)
) USING heap;
COMMENT ON TABLE outlast.journal IS 'One record for each run of each step.';

CREATE TABLE outlast.blob (
    instance bigint NOT NULL,
    key bigint NOT NULL,
    data bytea NOT NULL,
    PRIMARY KEY (instance, key)
) USING heap;
COMMENT ON TABLE outlast.blob IS 'Values that are too large to keep in an instance''s state.';

CREATE TABLE outlast.signal (
    instance bigint NOT NULL,
    id bigint NOT NULL,
    name text COLLATE "C" NOT NULL,
    data bytea NOT NULL,
    PRIMARY KEY (instance, name, id)
) USING heap;
COMMENT ON TABLE outlast.signal IS 'Signals that no wait has taken yet.';

CREATE TABLE outlast.inbox (
    instance bigint NOT NULL,
    id bigint NOT NULL,
    stamp bigint NOT NULL,
    posted_at timestamptz NOT NULL,
    -- The transaction of a step in another database. The event counts only if that commits.
    depends_on bigint,
    kind text NOT NULL,
    event bytea NOT NULL,
    PRIMARY KEY (instance, id)
) USING heap WITH (autovacuum_vacuum_scale_factor = 0.05);
CREATE INDEX inbox_posted ON outlast.inbox (stamp, posted_at, instance);
COMMENT ON INDEX outlast.inbox_posted IS 'The queue of unread messages.';
COMMENT ON TABLE outlast.inbox IS 'Cancels, outcomes and other events that an instance has yet to read.';

CREATE SEQUENCE outlast.definition_id;
COMMENT ON SEQUENCE outlast.definition_id IS 'Numbers the versions of all named workflows.';

CREATE TABLE outlast.definition (
    id bigint PRIMARY KEY,
    created_at timestamptz NOT NULL,
    version integer NOT NULL,
    name text COLLATE "C" NOT NULL,
    graph text NOT NULL,
    UNIQUE (name, version)
) USING heap;
COMMENT ON TABLE outlast.definition IS 'Each version of each named workflow.';

-- Builders return a graph as text, and store nothing.

CREATE FUNCTION df.sql(query text) RETURNS text
    STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'df_sql_wrapper';
COMMENT ON FUNCTION df.sql IS 'A step that runs this SQL.';

CREATE FUNCTION df.seq(a text, b text) RETURNS text
    STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'df_seq_wrapper';
COMMENT ON FUNCTION df.seq IS 'Runs a, then b. The operator is ~>.';

CREATE FUNCTION df.join(a text, b text) RETURNS text
    STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'df_join_wrapper';
COMMENT ON FUNCTION df.join IS 'Runs both at once, and gives both results. The operator is &.';

CREATE FUNCTION df.join3(a text, b text, c text) RETURNS text
    STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'df_join_wrapper';
COMMENT ON FUNCTION df.join3 IS 'Runs all three at once, and gives their results.';

CREATE FUNCTION df.race(a text, b text) RETURNS text
    STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'df_race_wrapper';
COMMENT ON FUNCTION df.race IS 'Runs both at once; the first to finish decides, and stops the other. The operator is |.';

CREATE FUNCTION df."as"(fut text, name text) RETURNS text
    STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'df_as_wrapper';
COMMENT ON FUNCTION df."as" IS 'Names a step''s result, for $name in later steps. The operator is |=>.';

CREATE FUNCTION df."if"(condition text, then_branch text, else_branch text) RETURNS text
    STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'df_if_wrapper';
COMMENT ON FUNCTION df."if" IS 'Runs the condition, and then one of the branches.';

CREATE FUNCTION df.if_rows(result_name text, then_branch text, else_branch text) RETURNS text
    STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'df_if_rows_wrapper';
COMMENT ON FUNCTION df.if_rows IS 'Chooses a branch by whether a named result has rows.';

CREATE FUNCTION df.loop(body text, condition text DEFAULT NULL) RETURNS text
    LANGUAGE c AS 'MODULE_PATHNAME', 'df_loop_wrapper';
COMMENT ON FUNCTION df.loop(text, text) IS 'Repeats the body while the condition, tested after each pass, holds.';

CREATE FUNCTION df.loop(body text, condition text, continue_on_failure boolean) RETURNS text
    LANGUAGE c AS 'MODULE_PATHNAME', 'df_loop_wrapper';
COMMENT ON FUNCTION df.loop(text, text, boolean) IS 'Repeats the body, and may go on after a pass that fails.';

CREATE FUNCTION df.break(value text DEFAULT NULL) RETURNS text
    LANGUAGE c AS 'MODULE_PATHNAME', 'df_break_wrapper';
COMMENT ON FUNCTION df.break IS 'Leaves the nearest loop, which gives this value.';

CREATE FUNCTION df.sleep(seconds bigint) RETURNS text
    STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'df_sleep_wrapper';
COMMENT ON FUNCTION df.sleep IS 'Waits for this many seconds, holding no worker.';

CREATE FUNCTION df.sleep_for(duration interval) RETURNS text
    LANGUAGE c AS 'MODULE_PATHNAME', 'df_sleep_for_wrapper';
COMMENT ON FUNCTION df.sleep_for IS 'Waits for this long, holding no worker.';

CREATE FUNCTION df.sleep_until(moment timestamptz) RETURNS text
    LANGUAGE c AS 'MODULE_PATHNAME', 'df_sleep_until_wrapper';
COMMENT ON FUNCTION df.sleep_until IS 'Waits until this time, holding no worker.';

CREATE FUNCTION df.wait_for_schedule(cron_expr text) RETURNS text
    STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'df_wait_for_schedule_wrapper';
COMMENT ON FUNCTION df.wait_for_schedule IS 'Waits for the next time that matches a cron expression, in UTC.';

CREATE FUNCTION df.wait_for_signal(name text, timeout_seconds integer DEFAULT NULL) RETURNS text
    LANGUAGE c AS 'MODULE_PATHNAME', 'df_wait_for_signal_wrapper';
COMMENT ON FUNCTION df.wait_for_signal IS 'Waits for a signal of this name.';

CREATE FUNCTION df.http(
    url text, method text DEFAULT 'POST', body text DEFAULT NULL, headers jsonb DEFAULT NULL,
    timeout_seconds integer DEFAULT 30
) RETURNS text
    LANGUAGE c AS 'MODULE_PATHNAME', 'df_http_wrapper';
COMMENT ON FUNCTION df.http IS 'A step that sends an HTTP request.';

CREATE FUNCTION df.http_multipart(
    url text, method text DEFAULT 'POST', parts jsonb DEFAULT NULL, headers jsonb DEFAULT NULL,
    timeout_seconds integer DEFAULT 30
) RETURNS text
    LANGUAGE c AS 'MODULE_PATHNAME', 'df_http_multipart_wrapper';
COMMENT ON FUNCTION df.http_multipart IS 'A step that sends a multipart/form-data request.';

CREATE FUNCTION df.retry(
    step text, max_attempts integer DEFAULT 5, delay interval DEFAULT '1 s', backoff double precision DEFAULT 2,
    max_delay interval DEFAULT '1 h', sqlstates text[] DEFAULT NULL, statuses text DEFAULT NULL
) RETURNS text
    LANGUAGE c AS 'MODULE_PATHNAME', 'df_retry_wrapper';
COMMENT ON FUNCTION df.retry IS 'Runs a step again when it fails, with growing, jittered delays.';

CREATE FUNCTION df.expect(step text, statuses text DEFAULT '2xx') RETURNS text
    LANGUAGE c AS 'MODULE_PATHNAME', 'df_expect_wrapper';
COMMENT ON FUNCTION df.expect IS 'Fails unless the HTTP step answers with one of these statuses.';

CREATE FUNCTION df.timeout(step text, after interval) RETURNS text
    LANGUAGE c AS 'MODULE_PATHNAME', 'df_timeout_wrapper';
COMMENT ON FUNCTION df.timeout IS 'Interrupts a step that takes longer than this, and fails it.';

CREATE FUNCTION df.catch(step text, handler text) RETURNS text
    LANGUAGE c AS 'MODULE_PATHNAME', 'df_catch_wrapper';
COMMENT ON FUNCTION df.catch IS 'Runs the handler, with $error, if the step fails.';

CREATE FUNCTION df.fail(message text) RETURNS text
    LANGUAGE c AS 'MODULE_PATHNAME', 'df_fail_wrapper';
COMMENT ON FUNCTION df.fail IS 'A step that fails with this message.';

CREATE FUNCTION df.with_undo(step text, undo text) RETURNS text
    LANGUAGE c AS 'MODULE_PATHNAME', 'df_with_undo_wrapper';
COMMENT ON FUNCTION df.with_undo IS 'Runs a step, and its undo if the workflow later fails or is cancelled.';

CREATE FUNCTION df.for_each(
    result_name text, item_name text, body text, concurrency integer DEFAULT 8,
    collect_failures boolean DEFAULT false, keep_results boolean DEFAULT true
) RETURNS text
    LANGUAGE c AS 'MODULE_PATHNAME', 'df_for_each_wrapper';
COMMENT ON FUNCTION df.for_each IS 'Runs the body for each row or array element of a named result.';

CREATE FUNCTION df.call(name text, input text DEFAULT NULL) RETURNS text
    LANGUAGE c AS 'MODULE_PATHNAME', 'df_call_wrapper';
COMMENT ON FUNCTION df.call IS 'Runs a named workflow as a child, and gives its result. The input is a JSON template.';

CREATE FUNCTION df.as_op(fut text, name text) RETURNS text
    IMMUTABLE LANGUAGE c AS 'MODULE_PATHNAME', 'df_as_wrapper';
COMMENT ON FUNCTION df.as_op IS 'The operator |=>.';

CREATE FUNCTION df.if_then_op(condition text, then_branch text) RETURNS text
    IMMUTABLE LANGUAGE c AS 'MODULE_PATHNAME', 'df_if_then_wrapper';
COMMENT ON FUNCTION df.if_then_op IS 'The operator ?>.';

CREATE FUNCTION df.if_else_op(partial_if text, else_branch text) RETURNS text
    IMMUTABLE LANGUAGE c AS 'MODULE_PATHNAME', 'df_if_else_wrapper';
COMMENT ON FUNCTION df.if_else_op IS 'The operator !>.';

CREATE FUNCTION df.loop_prefix_op(body text) RETURNS text
    IMMUTABLE LANGUAGE c AS 'MODULE_PATHNAME', 'df_loop_wrapper';
COMMENT ON FUNCTION df.loop_prefix_op IS 'The prefix operator @>.';

REVOKE ALL ON FUNCTION df.http, df.http_multipart FROM PUBLIC;

CREATE OPERATOR pg_catalog.~> (FUNCTION = df.seq, LEFTARG = text, RIGHTARG = text);
COMMENT ON OPERATOR pg_catalog.~> (text, text) IS 'Sequence: see df.seq.';

CREATE OPERATOR pg_catalog.& (FUNCTION = df.join, LEFTARG = text, RIGHTARG = text);
COMMENT ON OPERATOR pg_catalog.& (text, text) IS 'Join: see df.join.';

CREATE OPERATOR pg_catalog.| (FUNCTION = df.race, LEFTARG = text, RIGHTARG = text);
COMMENT ON OPERATOR pg_catalog.| (text, text) IS 'Race: see df.race.';

CREATE OPERATOR pg_catalog.|=> (FUNCTION = df.as_op, LEFTARG = text, RIGHTARG = text);
COMMENT ON OPERATOR pg_catalog.|=> (text, text) IS 'Names a result: see df.as_op.';

CREATE OPERATOR pg_catalog.?> (FUNCTION = df.if_then_op, LEFTARG = text, RIGHTARG = text);
COMMENT ON OPERATOR pg_catalog.?> (text, text) IS 'The condition and first branch of an if: see df.if_then_op.';

CREATE OPERATOR pg_catalog.!> (FUNCTION = df.if_else_op, LEFTARG = text, RIGHTARG = text);
COMMENT ON OPERATOR pg_catalog.!> (text, text) IS 'The second branch of an if: see df.if_else_op.';

CREATE OPERATOR pg_catalog.@> (FUNCTION = df.loop_prefix_op, RIGHTARG = text);
COMMENT ON OPERATOR pg_catalog.@> (NONE, text) IS 'An endless loop: see df.loop.';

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

CREATE TABLE df.vars (
    name text NOT NULL,
    value text,
    owner regrole NOT NULL DEFAULT outlast._me(),
    PRIMARY KEY (owner, name)
) USING heap;
COMMENT ON TABLE df.vars IS 'Each role''s variables, for {name} in its workflows.';
ALTER TABLE df.vars ENABLE ROW LEVEL SECURITY;
CREATE POLICY own ON df.vars USING (owner = outlast._me());
COMMENT ON POLICY own ON df.vars IS 'A role has only its own variables.';
-- A dropped role would be dumped as a bare number, which may be somebody else in another cluster.
SELECT pg_catalog.pg_extension_config_dump('df.vars', 'WHERE owner::pg_catalog.oid IN (SELECT oid FROM pg_catalog.pg_roles)');

CREATE FUNCTION df.setvar(name text, value text) RETURNS text
    STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'df_setvar_wrapper';
COMMENT ON FUNCTION df.setvar IS 'Sets one of the current role''s variables.';

CREATE FUNCTION df.getvar(name text) RETURNS text STRICT
    RETURN (SELECT v.value FROM df.vars AS v WHERE v.owner = outlast._me() AND v.name = getvar.name);
COMMENT ON FUNCTION df.getvar IS 'One of the current role''s variables, or NULL.';

CREATE FUNCTION df.unsetvar(name text) RETURNS text
    STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'df_unsetvar_wrapper';
COMMENT ON FUNCTION df.unsetvar IS 'Removes one of the current role''s variables.';

CREATE FUNCTION df.clearvars() RETURNS text
    STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'df_clearvars_wrapper';
COMMENT ON FUNCTION df.clearvars IS 'Removes all of the current role''s variables.';

CREATE VIEW outlast._runs AS
SELECT i.number, i.stamp, i.owner, i.owner_name, i.id, i.label, i.database, i.definition, i.key, i.queue, i.parent,
       i.partition_key, i.priority, i.run_at, i.input, i.created_at,
       CASE WHEN e.status IS NOT NULL THEN e.status
            WHEN c.cancelled OR EXISTS (SELECT FROM outlast.inbox AS m WHERE m.instance = i.number AND m.kind = 'cancel')
                THEN 'cancelled'
            WHEN c.started_at IS NOT NULL THEN 'running'
            ELSE 'pending' END AS status,
       coalesce(c.paused, false) AS paused,
       coalesce(c.undoing, false) AS undoing,
       coalesce(e.failed_undo, false) AS failed_undo,
       e.output, e.error, e.passes,
       coalesce(e.started_at, c.started_at) AS started_at,
       coalesce(e.ended_at, c.updated_at) AS updated_at,
       e.ended_at
FROM outlast.instance AS i
LEFT JOIN outlast.ending AS e ON e.instance = i.number
-- An instance has one cursor or one ending. The limit stops the scan short of dead versions.
LEFT JOIN LATERAL (
    SELECT * FROM outlast.cursor AS c WHERE c.instance = i.number AND e.instance IS NULL ORDER BY c.era DESC LIMIT 1
) AS c ON true;
COMMENT ON VIEW outlast._runs IS 'Every instance of every role, with its status.';

-- The OID in a row that awaits adoption belongs to another cluster, so there the name decides.
CREATE VIEW outlast._mine AS
SELECT i.id, i.number,
       (CASE WHEN i.stamp = (SELECT outlast._stamp()) THEN i.owner
             ELSE to_regrole(quote_ident(i.owner_name))::oid END)::regrole AS submitted_by,
       i.database, i.created_at
-- The empty join keeps the view from being updatable: a write through it would pass the table's row security.
FROM outlast.instance AS i, (SELECT) AS read_only
WHERE (SELECT outlast._is_superuser())
   OR CASE WHEN i.stamp = (SELECT outlast._stamp()) THEN i.owner = (SELECT outlast._me())
           ELSE i.owner_name = CURRENT_USER END;
COMMENT ON VIEW outlast._mine IS 'The instances that the current role may see.';

CREATE VIEW df.instances WITH (security_barrier) AS
SELECT m.id, r.label, '00000000'::varchar(8) AS root_node, r.status, m.submitted_by, m.database, m.created_at,
       r.updated_at, CASE WHEN r.status = 'completed' THEN r.ended_at END AS completed_at
FROM outlast._mine AS m JOIN outlast._runs AS r USING (id);
COMMENT ON VIEW df.instances IS 'The current role''s instances, in pg_durable''s columns. df.runs has more.';

CREATE FUNCTION outlast._json(utf8 bytea) RETURNS jsonb
    STABLE STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'outlast_json_wrapper';
COMMENT ON FUNCTION outlast._json IS 'Reads JSON that the engine stored, in any database encoding.';

CREATE VIEW df.runs WITH (security_barrier) AS
SELECT m.id::text, r.label, d.name AS workflow, d.version, r.key, r.queue, outlast._id(r.parent) AS parent_id,
       r.status, r.paused, r.undoing, r.failed_undo, m.submitted_by, m.database,
       outlast._json(r.input) AS input,
       CASE WHEN r.status = 'completed' THEN outlast._json(convert_to(r.output, 'UTF8')) END AS result,
       r.error, r.output, m.created_at, r.started_at, r.updated_at, r.ended_at,
       r.partition_key, r.priority, r.run_at
FROM outlast._mine AS m JOIN outlast._runs AS r USING (id)
LEFT JOIN outlast.definition AS d ON d.id = r.definition;
COMMENT ON VIEW df.runs IS 'The current role''s instances, with their input, result or error.';

CREATE FUNCTION outlast._nodes(instance_id text) RETURNS TABLE (
    id text, node_type text, query text, result_name text, left_node text, right_node text, parent_node text,
    status text, result jsonb, error text, status_details jsonb, inferred_status text, inferred_from text,
    updated_at timestamptz
) STABLE STRICT ROWS 10 LANGUAGE c AS 'MODULE_PATHNAME', 'outlast_nodes_wrapper';
COMMENT ON FUNCTION outlast._nodes IS 'An instance''s nodes, worked out from its graph, state and journal.';

CREATE VIEW df.nodes WITH (security_barrier) AS
SELECT n.id::varchar(8), m.id AS instance_id, n.node_type, n.query, n.result_name, n.left_node::varchar(8),
       n.right_node::varchar(8), n.status, n.result, n.error, m.submitted_by, m.database, m.created_at, n.updated_at,
       n.status_details
FROM outlast._mine AS m, outlast._nodes(m.id) AS n;
COMMENT ON VIEW df.nodes IS 'Each node of the current role''s instances. Filter by instance_id: rows are computed.';

CREATE FUNCTION outlast._waits(instance_id text)
    RETURNS TABLE (node_id text, waiting_for text, detail text, since timestamptz, until timestamptz)
    STABLE STRICT ROWS 2 LANGUAGE c AS 'MODULE_PATHNAME', 'outlast_waits_wrapper';
COMMENT ON FUNCTION outlast._waits IS 'What one instance is waiting for.';

CREATE VIEW df.waiting WITH (security_barrier) AS
SELECT m.id::text AS instance_id, w.*
FROM outlast._mine AS m
JOIN outlast.cursor AS c ON c.instance = m.number AND m.id = outlast._id(c.instance),
     outlast._waits(outlast._id(c.instance)) AS w;
COMMENT ON VIEW df.waiting IS 'What each unfinished instance of the current role is waiting for, and since when.';

CREATE TYPE df.history_entry AS (
    sequence bigint, node_id text, node_type text, result_name text, execution text, attempt integer, is_undo boolean,
    status text, started_at timestamptz, ended_at timestamptz, statement text, result jsonb, sqlstate text,
    error text, detail text, hint text, self_committed boolean, child_id text
);
COMMENT ON TYPE df.history_entry IS 'One attempt at one node.';

CREATE FUNCTION df.history(instance_id text) RETURNS SETOF df.history_entry
    STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'df_history_wrapper';
COMMENT ON FUNCTION df.history IS 'Each attempt at each step, oldest first, with the statement that ran and its outcome.';

CREATE FUNCTION df.progress(instance_id text) RETURNS TABLE (node_id text, total bigint, done bigint, failed bigint)
    STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'df_progress_wrapper';
COMMENT ON FUNCTION df.progress IS 'How far each running df.for_each of an instance has got.';

-- pg_durable's monitoring functions.

CREATE FUNCTION outlast._passes(state bytea) RETURNS bigint
    IMMUTABLE LANGUAGE c AS 'MODULE_PATHNAME', 'outlast_passes_wrapper';
COMMENT ON FUNCTION outlast._passes IS 'The execution count of an unfinished instance with this state.';
REVOKE ALL ON FUNCTION outlast._passes FROM PUBLIC;

CREATE INDEX instance_owner ON outlast.instance (owner, created_at);
COMMENT ON INDEX outlast.instance_owner IS 'Lists one role''s instances newest first.';
CREATE INDEX ending_cancelled ON outlast.ending (created_at) WHERE status = 'cancelled';
COMMENT ON INDEX outlast.ending_cancelled IS 'Lists cancelled instances newest first.';

-- The planner inlines this, and drops the filters that are NULL.
CREATE FUNCTION outlast._listed(
    caller oid, sees_all boolean, status_filter text, label_filter text, before timestamptz, after_id text
) RETURNS SETOF outlast._runs STABLE
BEGIN ATOMIC
    SELECT * FROM outlast._runs AS r
    WHERE (sees_all OR r.owner = caller AND (r.stamp = outlast._stamp() OR r.owner_name = pg_get_userbyid(caller)))
      AND (status_filter IS NULL OR r.status = status_filter)
      AND (label_filter IS NULL OR r.label = label_filter)
      AND (before IS NULL OR r.created_at <= before AND (r.created_at < before OR r.id > after_id));
END;
COMMENT ON FUNCTION outlast._listed IS 'The instances that one call of df.list_instances may give.';

-- Walking all instances from the newest finds a rare status slowly, so those are reached through their own rows.
CREATE FUNCTION outlast._page(
    caller oid, status_filter text, size integer, label_filter text, before timestamptz, after_id text
) RETURNS SETOF outlast._runs
STABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_custom_plan AS $$
DECLARE
    few constant integer := 10000;
    sees_all constant boolean := (SELECT rolsuper FROM pg_roles WHERE oid = caller);
    walks boolean := label_filter IS NOT NULL OR status_filter IS NULL OR status_filter = 'completed';
    unfinished text[];
BEGIN
    IF NOT walks AND status_filter IN ('pending', 'running', 'cancelled') THEN
        unfinished := ARRAY(
            SELECT outlast._id(c.instance) FROM outlast.cursor AS c
            WHERE CASE status_filter WHEN 'cancelled' THEN c.cancelled
                                     ELSE (c.started_at IS NULL) = (status_filter = 'pending') END
            UNION ALL
            SELECT outlast._id(m.instance) FROM outlast.inbox AS m WHERE status_filter = 'cancelled' AND m.kind = 'cancel'
            LIMIT few);
        walks := cardinality(unfinished) = few;
    END IF;
    IF walks THEN
        RETURN QUERY
        SELECT * FROM outlast._listed(caller, sees_all, status_filter, label_filter, before, after_id) AS r
        ORDER BY r.created_at DESC, r.id LIMIT size;
        RETURN;
    END IF;
    RETURN QUERY
    SELECT r.* FROM (SELECT DISTINCT unnest(unfinished) AS id) AS u,
         LATERAL (SELECT * FROM outlast._listed(caller, sees_all, status_filter, NULL, before, after_id) AS l
                  WHERE l.id = u.id LIMIT 1) AS r
    WHERE r.ended_at IS NULL
    UNION ALL
    (SELECT r.* FROM outlast.ending AS e,
         LATERAL (SELECT * FROM outlast._listed(caller, sees_all, status_filter, NULL, before, after_id) AS l
                  WHERE l.id = outlast._id(e.instance) LIMIT 1) AS r
     WHERE CASE status_filter WHEN 'failed' THEN e.error IS NOT NULL WHEN 'cancelled' THEN e.status = 'cancelled' ELSE false END
       AND e.created_at <= coalesce(before, 'infinity')
     ORDER BY e.created_at DESC, r.id LIMIT size)
    ORDER BY created_at DESC, id LIMIT size;
END
$$;
COMMENT ON FUNCTION outlast._page IS 'One page of a role''s instances, newest first.';

CREATE FUNCTION df.list_instances(status_filter text DEFAULT NULL, limit_count integer DEFAULT 100) RETURNS TABLE (
    instance_id text, label text, function_name text, status text, execution_count bigint, output text
) LANGUAGE c AS 'MODULE_PATHNAME', 'df_list_instances_wrapper';
COMMENT ON FUNCTION df.list_instances(text, integer) IS 'The current role''s newest instances.';

CREATE FUNCTION df.list_instances(status_filter text, limit_count integer, label_filter text, after_cursor text DEFAULT NULL)
RETURNS TABLE (
    instance_id text, label text, function_name text, status text, execution_count bigint, output text,
    created_at timestamptz, completed_at timestamptz, next_cursor text
) LANGUAGE c AS 'MODULE_PATHNAME', 'df_list_instances_wrapper';
COMMENT ON FUNCTION df.list_instances(text, integer, text, text) IS
    'A page of the current role''s instances, newest first. Pass next_cursor for the next page.';

CREATE FUNCTION df.instance_info(instance_id text) RETURNS TABLE (
    instance_id text, label text, function_name text, function_version text, current_execution_id bigint,
    status text, output text
) STRICT ROWS 1 LANGUAGE c AS 'MODULE_PATHNAME', 'df_instance_info_wrapper';
COMMENT ON FUNCTION df.instance_info IS 'One instance''s label, status and output.';

CREATE FUNCTION df.instance_executions(instance_id text, limit_count integer DEFAULT 5)
    RETURNS TABLE (execution_id bigint, status text, event_count bigint, duration_ms bigint, output text)
    STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'df_instance_executions_wrapper';
COMMENT ON FUNCTION df.instance_executions IS 'An instance''s executions, newest first: one for each pass of a loop at its root.';

CREATE FUNCTION df.instance_nodes(instance_id_param text) RETURNS TABLE (
    node_id text, node_type text, query text, result_name text, left_node text, right_node text, status text,
    result text, status_details text, inferred_status text, inferred_status_from_ancestor_id text, updated_at timestamptz
) STRICT
BEGIN ATOMIC
    SELECT n.id, n.node_type, n.query, n.result_name, n.left_node, n.right_node, n.status, n.result::text,
           n.status_details::text, n.inferred_status, n.inferred_from, n.updated_at
    FROM outlast._nodes(instance_id_param) AS n;
END;
COMMENT ON FUNCTION df.instance_nodes(text) IS 'An instance''s nodes, with the status that their ancestors imply.';

CREATE FUNCTION df.instance_nodes(instance_id_param text, _last_n_executions integer) RETURNS TABLE (
    execution_id bigint, node_id text, node_type text, query text, result_name text, left_node text, right_node text,
    status text, result text, updated_at timestamptz
) STRICT
BEGIN ATOMIC
    SELECT 1::bigint, n.id, n.node_type, n.query, n.result_name, n.left_node, n.right_node, n.status, n.result::text,
           n.updated_at
    FROM outlast._nodes(instance_id_param) AS n;
END;
COMMENT ON FUNCTION df.instance_nodes(text, integer) IS 'An instance''s nodes in the older columns. The count is ignored.';

CREATE FUNCTION outlast.df_metrics(caller oid) RETURNS TABLE (
    total_instances bigint, running_instances bigint, completed_instances bigint, failed_instances bigint,
    total_executions bigint, total_events bigint
) STABLE SET enable_seqscan = on
BEGIN ATOMIC
    SELECT count(*), count(*) FILTER (WHERE status = 'running'), count(*) FILTER (WHERE status = 'completed'),
           count(*) FILTER (WHERE status IN ('failed', 'cancelled')),
           coalesce(sum(passes), 0)::bigint, coalesce(sum(passes + records), 0)::bigint
    FROM (SELECT e.status, greatest(e.passes, 1) AS passes, e.records FROM outlast.ending AS e
          UNION ALL
          SELECT CASE WHEN c.cancelled OR c.instance IN (SELECT m.instance FROM outlast.inbox AS m WHERE m.kind = 'cancel')
                          THEN 'cancelled'
                      WHEN c.started_at IS NOT NULL THEN 'running' END,
                 outlast._passes(c.state), c.records
          FROM outlast.cursor AS c) AS instances;
END;
COMMENT ON FUNCTION outlast.df_metrics IS 'The work of df.metrics.';

CREATE FUNCTION df.metrics() RETURNS TABLE (
    total_instances bigint, running_instances bigint, completed_instances bigint, failed_instances bigint,
    total_executions bigint, total_events bigint
) STRICT ROWS 1 LANGUAGE c AS 'MODULE_PATHNAME', 'delegate_wrapper';
COMMENT ON FUNCTION df.metrics IS 'Counts of all roles'' instances. Cancelled ones count as failed.';
REVOKE ALL ON FUNCTION df.metrics FROM PUBLIC;

CREATE FUNCTION df.explain(input text) RETURNS text
    STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'df_explain_wrapper';
COMMENT ON FUNCTION df.explain IS 'Draws an instance, a graph or an expression of builders as a tree. It runs no step.';

CREATE FUNCTION df.run(instance_id text DEFAULT NULL) RETURNS text
    RETURN coalesce('Triggered run for instance: ' || instance_id, 'Triggered run for all pending instances');
COMMENT ON FUNCTION df.run IS 'Does nothing: an instance runs as soon as its transaction commits.';

CREATE FUNCTION df.version() RETURNS text
    STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'df_version_wrapper';
COMMENT ON FUNCTION df.version IS 'The version of the loaded library, and when it was built.';

CREATE FUNCTION df.target_database() RETURNS text IMMUTABLE STRICT
    RETURN current_database()::text;
COMMENT ON FUNCTION df.target_database IS 'The database whose workflows this installation runs: the current one.';

-- Workers come and go with the work. The launcher, which starts them, is what shows that the engine is up.
CREATE VIEW df._worker_epoch AS
SELECT i.id AS epoch_id, greatest(i.created_at, a.backend_start) AS started_at, statement_timestamp() AS last_seen_at
FROM outlast.installation AS i, pg_catalog.pg_stat_activity AS a
WHERE a.backend_type = 'pg_outlast launcher';
COMMENT ON VIEW df._worker_epoch IS 'One row while the launcher runs, for readiness scripts. outlast.health() says more.';

-- Named workflows. Their versions are in outlast.definition, and outlive df.undefine for the sake of instances.
CREATE TABLE outlast.workflow (
    name text COLLATE "C" PRIMARY KEY,
    stamp bigint NOT NULL,
    owner oid NOT NULL,
    owner_name text NOT NULL,
    -- NULL after df.undefine.
    definition bigint,
    -- Earlier versions were another owner's.
    first_definition bigint NOT NULL
) USING heap;
COMMENT ON TABLE outlast.workflow IS 'Who owns each workflow name, and its current version.';

CREATE TABLE outlast.workflow_grant (
    workflow text COLLATE "C" NOT NULL,
    privilege text COLLATE "C" NOT NULL,
    stamp bigint NOT NULL,
    -- The grantee, under the column names that adoption knows. No name means PUBLIC.
    owner oid NOT NULL,
    owner_name text
) USING heap;
-- Not unique: adoption gives one OID to all the roles that it can't find.
CREATE INDEX workflow_grant_workflow ON outlast.workflow_grant (workflow, privilege);
COMMENT ON INDEX outlast.workflow_grant_workflow IS 'Finds who has a privilege on a workflow.';
COMMENT ON TABLE outlast.workflow_grant IS 'Who besides its owner may submit, find or signal each workflow.';

CREATE FUNCTION outlast._role(stamp bigint, owner oid, owner_name text) RETURNS regrole STABLE
    RETURN CASE WHEN stamp = outlast._stamp() THEN owner ELSE to_regrole(quote_ident(owner_name))::oid END;
COMMENT ON FUNCTION outlast._role IS 'The role that a row belongs to, also before the row is adopted.';

CREATE FUNCTION outlast._acts_for(who oid, role_id oid) RETURNS boolean STABLE
    RETURN pg_has_role(who, coalesce(role_id, 0), 'USAGE');
COMMENT ON FUNCTION outlast._acts_for IS 'Whether one role has the rights of another, as a superuser has of all.';

CREATE FUNCTION outlast._require_name(kind text, name text) RETURNS void
LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF name IS NULL THEN
        RAISE null_value_not_allowed USING MESSAGE = 'name cannot be NULL';
    ELSIF octet_length(name) NOT BETWEEN 1 AND 200 THEN
        RAISE invalid_name USING MESSAGE = format('a %s''s name must have 1 to 200 bytes', kind);
    END IF;
END
$$;
COMMENT ON FUNCTION outlast._require_name IS 'Raises unless this can name a workflow, queue or schedule.';

CREATE FUNCTION outlast._require_owner(who oid, kind text, name text, is_found boolean, owner regrole) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM outlast._require_name(kind, name);
    IF NOT is_found THEN
        RAISE undefined_object USING MESSAGE = format('%s "%s" does not exist', kind, name);
    ELSIF NOT outlast._acts_for(who, owner) THEN
        RAISE insufficient_privilege USING MESSAGE = format('must be owner of %s "%s"', kind, name);
    END IF;
END
$$;
COMMENT ON FUNCTION outlast._require_owner IS 'Raises unless a workflow, queue or schedule exists and is this role''s.';

CREATE FUNCTION outlast._lock_workflow(caller oid, wanted text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    w outlast.workflow;
BEGIN
    SELECT * INTO w FROM outlast.workflow WHERE name = wanted AND definition IS NOT NULL FOR UPDATE;
    PERFORM outlast._require_owner(caller, 'workflow', wanted, FOUND, outlast._role(w.stamp, w.owner, w.owner_name));
END
$$;
COMMENT ON FUNCTION outlast._lock_workflow IS 'Locks a workflow of the caller''s, or raises.';

CREATE FUNCTION df.check(graph text)
    RETURNS TABLE (node_id text, severity text, code text, sqlstate text, message text, hint text, step text)
    LANGUAGE c AS 'MODULE_PATHNAME', 'df_check_wrapper';
COMMENT ON FUNCTION df.check IS 'The errors and likely slips that can be seen in a graph without running it.';

CREATE FUNCTION outlast.df_define(caller oid, wanted text, new_graph text) RETURNS integer
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    finding record;
    w outlast.workflow;
    latest outlast.definition;
BEGIN
    PERFORM outlast._require_name('workflow', wanted);
    FOR finding IN
        SELECT *, format('In node %s%s', c.node_id, coalesce(': ' || c.step, '.')) AS place,
               coalesce(c.hint, 'df.check lists every finding.') AS advice
        FROM df.check(new_graph) AS c ORDER BY c.severity, c.node_id LIMIT 20
    LOOP
        IF finding.severity = 'error' THEN
            RAISE USING ERRCODE = finding.sqlstate, MESSAGE = finding.message, DETAIL = finding.place, HINT = finding.advice;
        END IF;
        RAISE WARNING USING MESSAGE = finding.message, DETAIL = finding.place, HINT = finding.advice;
    END LOOP;

    INSERT INTO outlast.workflow VALUES (wanted, outlast._stamp(), caller, pg_get_userbyid(caller), NULL, 0)
    ON CONFLICT DO NOTHING;
    SELECT * INTO w FROM outlast.workflow WHERE name = wanted FOR UPDATE;
    IF w.definition IS NOT NULL THEN
        PERFORM outlast._lock_workflow(caller, wanted);
    ELSIF outlast._role(w.stamp, w.owner, w.owner_name) IS DISTINCT FROM caller::regrole THEN
        -- Another role gave the name up. Its versions, instances, keys and grants are not the new owner's.
        DELETE FROM outlast.submission WHERE workflow = wanted;
        DELETE FROM outlast.workflow_grant WHERE workflow = wanted;
        UPDATE outlast.workflow
        SET stamp = outlast._stamp(), owner = caller, owner_name = pg_get_userbyid(caller),
            first_definition = nextval('outlast.definition_id')
        WHERE name = wanted;
    END IF;

    SELECT * INTO latest FROM outlast.definition WHERE name = wanted ORDER BY version DESC LIMIT 1;
    IF latest.graph IS DISTINCT FROM new_graph OR w.definition IS NULL THEN
        INSERT INTO outlast.definition
        VALUES (nextval('outlast.definition_id'), clock_timestamp(), coalesce(latest.version, 0) + 1, wanted, new_graph)
        RETURNING * INTO latest;
        UPDATE outlast.workflow SET definition = latest.id WHERE name = wanted;
    END IF;
    RETURN latest.version;
END
$$;
COMMENT ON FUNCTION outlast.df_define IS 'The work of df.define.';

CREATE FUNCTION df.define(name text, graph text) RETURNS integer LANGUAGE c AS 'MODULE_PATHNAME', 'delegate_wrapper';
COMMENT ON FUNCTION df.define IS 'Stores a graph as a workflow''s next version, unless unchanged, and returns the version.';

CREATE FUNCTION outlast.df_undefine(caller oid, wanted text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    dependent text;
BEGIN
    PERFORM outlast._lock_workflow(caller, wanted);
    -- Other roles' schedules don't hold the owner back. They record that their workflow is gone.
    SELECT s.name INTO dependent FROM outlast.schedule AS s
    WHERE s.workflow = wanted AND outlast._acts_for(caller, outlast._role(s.stamp, s.owner, s.owner_name)) LIMIT 1;
    IF FOUND THEN
        RAISE dependent_objects_still_exist USING
            MESSAGE = format('schedule "%s" starts workflow "%s"', dependent, wanted), HINT = 'Call df.unschedule first.';
    END IF;
    UPDATE outlast.workflow SET definition = NULL WHERE name = wanted;
END
$$;
COMMENT ON FUNCTION outlast.df_undefine IS 'The work of df.undefine.';

CREATE FUNCTION df.undefine(name text) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'delegate_wrapper';
COMMENT ON FUNCTION df.undefine IS 'Frees a workflow''s name. Instances that exist, and their children, go on.';

CREATE FUNCTION outlast._set_grants(caller oid, wanted text, role_name text, privileges text, is_given boolean) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    known constant text[] := '{submit,find,signal}';
    listed text[] := regexp_split_to_array(lower(trim(privileges)), '\s*,\s*');
    grantee oid;
BEGIN
    PERFORM outlast._lock_workflow(caller, wanted);
    IF role_name IS NULL OR privileges IS NULL THEN
        RAISE null_value_not_allowed USING MESSAGE = 'role_name and privileges cannot be NULL';
    END IF;
    IF listed = '{all}' THEN
        listed := known;
    ELSIF NOT listed <@ known THEN
        RAISE invalid_parameter_value USING MESSAGE = format('invalid privileges "%s"', privileges),
            HINT = 'List any of submit, find and signal, with commas between; or say all.';
    END IF;
    IF lower(role_name) <> 'public' THEN
        grantee := quote_ident(role_name)::regrole;
    END IF;
    DELETE FROM outlast.workflow_grant AS g
    WHERE g.workflow = wanted AND g.privilege = ANY (listed)
      AND CASE WHEN grantee IS NULL THEN g.owner_name IS NULL
               ELSE outlast._role(g.stamp, g.owner, g.owner_name) = grantee END;
    INSERT INTO outlast.workflow_grant
    SELECT DISTINCT wanted, privilege, outlast._stamp(), coalesce(grantee, 0), pg_get_userbyid(grantee)
    FROM unnest(listed) AS privilege WHERE is_given;
END
$$;
COMMENT ON FUNCTION outlast._set_grants IS 'Gives or takes privileges on a workflow.';

CREATE FUNCTION outlast.df_grant_workflow(caller oid, name text, role_name text, privileges text) RETURNS void
    RETURN outlast._set_grants(caller, name, role_name, privileges, true);
COMMENT ON FUNCTION outlast.df_grant_workflow IS 'The work of df.grant_workflow.';

CREATE FUNCTION df.grant_workflow(name text, role_name text, privileges text DEFAULT 'submit') RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'delegate_wrapper';
COMMENT ON FUNCTION df.grant_workflow IS 'Lets a role submit a workflow, or find or signal anybody''s instances of it.';

CREATE FUNCTION outlast.df_revoke_workflow(caller oid, name text, role_name text, privileges text) RETURNS void
    RETURN outlast._set_grants(caller, name, role_name, privileges, false);
COMMENT ON FUNCTION outlast.df_revoke_workflow IS 'The work of df.revoke_workflow.';

CREATE FUNCTION df.revoke_workflow(name text, role_name text, privileges text DEFAULT 'all') RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'delegate_wrapper';
COMMENT ON FUNCTION df.revoke_workflow IS 'Takes back what df.grant_workflow gave.';

CREATE VIEW df.workflow_grants WITH (security_barrier) AS
SELECT g.workflow, CASE WHEN g.owner_name IS NULL THEN 'PUBLIC' ELSE grantee::text END AS grantee, g.privilege
FROM outlast.workflow_grant AS g JOIN outlast.workflow AS w ON w.name = g.workflow,
     outlast._role(g.stamp, g.owner, g.owner_name) AS grantee
WHERE w.definition IS NOT NULL
  AND (g.owner_name IS NULL OR outlast._acts_for(outlast._me(), grantee)
       OR outlast._acts_for(outlast._me(), outlast._role(w.stamp, w.owner, w.owner_name)));
COMMENT ON VIEW df.workflow_grants IS 'The privileges on workflows that the current role has given or received.';

CREATE VIEW df.workflows WITH (security_barrier) AS
SELECT w.name, d.version, d.id = w.definition AS is_current, role_id AS owner, d.graph, d.created_at
FROM outlast.workflow AS w JOIN outlast.definition AS d ON d.name = w.name AND d.id >= w.first_definition,
     outlast._role(w.stamp, w.owner, w.owner_name) AS role_id
WHERE w.definition IS NOT NULL
  AND (outlast._acts_for(outlast._me(), role_id)
       OR EXISTS (SELECT FROM df.workflow_grants AS g WHERE g.workflow = w.name AND g.privilege = 'submit'));
COMMENT ON VIEW df.workflows IS 'Each version of the workflows that the current role may submit.';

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

CREATE TABLE outlast.queue (
    name text COLLATE "C" PRIMARY KEY,
    stamp bigint NOT NULL,
    owner oid NOT NULL,
    owner_name text NOT NULL,
    concurrency integer,
    partition_concurrency integer,
    rate_limit integer,
    rate_period interval NOT NULL,
    paused boolean NOT NULL
) USING heap;
COMMENT ON TABLE outlast.queue IS 'The limits of each queue.';

-- The dispatcher goes by the old limit until the change commits, so only it can tell which partitions to reopen.
CREATE TABLE outlast.queue_change (queue text COLLATE "C" NOT NULL) USING heap;
COMMENT ON TABLE outlast.queue_change IS 'Queues with a new partition limit that the dispatcher has yet to act on.';

-- Everybody else only inserts here, and the dispatcher alone writes the two tables below. So nobody waits.
CREATE TABLE outlast.queue_notice (
    instance bigint NOT NULL,
    stamp bigint NOT NULL,
    due_at timestamptz NOT NULL
) USING heap WITH (autovacuum_vacuum_scale_factor = 0.05);
CREATE INDEX queue_notice_due ON outlast.queue_notice (stamp, due_at, instance);
COMMENT ON INDEX outlast.queue_notice_due IS 'The queue of unread notices.';
COMMENT ON TABLE outlast.queue_notice IS 'Instances that have arrived at a queue, or left one.';

-- At most one of ready, parked and admitted_at is set. With none, the instance is paused.
CREATE TABLE outlast.admission (
    instance bigint PRIMARY KEY,
    stamp bigint NOT NULL,
    admitted_at timestamptz,
    queue text COLLATE "C" NOT NULL,
    partition_key text COLLATE "C",
    -- Its place in line: priority, time and instance, in an order of bytes.
    ready bytea,
    -- The same, while its partition is full.
    parked bytea
) USING heap WITH (autovacuum_vacuum_scale_factor = 0.05);
CREATE INDEX admission_ready ON outlast.admission (stamp, queue, ready) WHERE ready IS NOT NULL;
COMMENT ON INDEX outlast.admission_ready IS 'The line of each queue.';
CREATE INDEX admission_parked ON outlast.admission (queue, partition_key, parked) WHERE parked IS NOT NULL;
COMMENT ON INDEX outlast.admission_parked IS 'The line of each full partition.';
CREATE INDEX admission_admitted ON outlast.admission (queue, partition_key, admitted_at) WHERE admitted_at IS NOT NULL;
COMMENT ON INDEX outlast.admission_admitted IS 'Counts the slots that are taken.';
COMMENT ON TABLE outlast.admission IS 'Where each unfinished instance stands in its queue.';

CREATE TABLE outlast.queue_start (
    serial bigint NOT NULL,
    started_at timestamptz NOT NULL,
    queue text COLLATE "C" NOT NULL,
    PRIMARY KEY (queue, serial)
) USING heap;
COMMENT ON TABLE outlast.queue_start IS 'The latest admissions of each queue with a rate limit, as many as that limit.';

CREATE FUNCTION outlast._review_queues() RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'outlast_review_queues_wrapper';
COMMENT ON FUNCTION outlast._review_queues IS 'Has the dispatcher look at every queue once this transaction commits.';
REVOKE ALL ON FUNCTION outlast._review_queues FROM PUBLIC;

CREATE FUNCTION outlast._lock_queue(caller oid, wanted text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    q outlast.queue;
BEGIN
    SELECT * INTO q FROM outlast.queue WHERE name = wanted FOR UPDATE;
    PERFORM outlast._require_owner(caller, 'queue', wanted, FOUND, outlast._role(q.stamp, q.owner, q.owner_name));
    PERFORM outlast._review_queues();
END
$$;
COMMENT ON FUNCTION outlast._lock_queue IS 'Locks a queue of the caller''s for a change, or raises.';

CREATE FUNCTION outlast.df_create_queue(caller oid, wanted text, total integer, each_key integer, rate integer, period interval)
RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM outlast._require_name('queue', wanted);
    IF starts_with(wanted, 'schedule:') THEN
        RAISE reserved_name USING MESSAGE = 'queue names that begin with "schedule:" are reserved';
    ELSIF least(total, each_key, rate) < 1 THEN
        RAISE invalid_parameter_value USING MESSAGE = 'a queue''s limits must be positive',
            HINT = 'NULL means no limit, and df.pause_queue admits nothing.';
    ELSIF (period BETWEEN '1 ms' AND '366 days') IS NOT TRUE THEN
        RAISE invalid_parameter_value USING MESSAGE = 'rate_period must be between 1 ms and 366 days';
    END IF;
    INSERT INTO outlast.queue
    VALUES (wanted, outlast._stamp(), caller, pg_get_userbyid(caller), total, each_key, rate, period, false)
    ON CONFLICT DO NOTHING;
    PERFORM outlast._lock_queue(caller, wanted);
    INSERT INTO outlast.queue_change
    SELECT name FROM outlast.queue WHERE name = wanted AND partition_concurrency IS DISTINCT FROM each_key;
    UPDATE outlast.queue SET concurrency = total, partition_concurrency = each_key, rate_limit = rate, rate_period = period
    WHERE name = wanted;
END
$$;
COMMENT ON FUNCTION outlast.df_create_queue IS 'The work of df.create_queue.';

CREATE FUNCTION df.create_queue(
    name text, concurrency integer DEFAULT NULL, partition_concurrency integer DEFAULT NULL,
    rate_limit integer DEFAULT NULL, rate_period interval DEFAULT '1 s'
) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'delegate_wrapper';
COMMENT ON FUNCTION df.create_queue IS 'Creates a queue, or replaces its limits. NULL means no limit.';

CREATE FUNCTION outlast.df_pause_queue(caller oid, wanted text) RETURNS void
BEGIN ATOMIC
    SELECT outlast._lock_queue(caller, wanted);
    UPDATE outlast.queue SET paused = true WHERE name = wanted;
END;
COMMENT ON FUNCTION outlast.df_pause_queue IS 'The work of df.pause_queue.';

CREATE FUNCTION df.pause_queue(name text) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'delegate_wrapper';
COMMENT ON FUNCTION df.pause_queue IS 'Stops a queue from admitting instances. Those already admitted go on.';

CREATE FUNCTION outlast.df_resume_queue(caller oid, wanted text) RETURNS void
BEGIN ATOMIC
    SELECT outlast._lock_queue(caller, wanted);
    UPDATE outlast.queue SET paused = false WHERE name = wanted;
END;
COMMENT ON FUNCTION outlast.df_resume_queue IS 'The work of df.resume_queue.';

CREATE FUNCTION df.resume_queue(name text) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'delegate_wrapper';
COMMENT ON FUNCTION df.resume_queue IS 'Lets a paused queue admit instances again.';

CREATE VIEW outlast._queue_load AS
SELECT queued.queue, count(*) FILTER (WHERE c.start_at IS DISTINCT FROM 'infinity') AS running,
       count(*) FILTER (WHERE c.start_at = 'infinity') AS waiting
FROM (SELECT instance, queue FROM outlast.admission
      UNION
      SELECT n.instance, i.queue FROM outlast.queue_notice AS n JOIN outlast.instance AS i ON i.id = outlast._id(n.instance)
) AS queued
JOIN outlast.cursor AS c ON c.instance = queued.instance
GROUP BY queued.queue;
COMMENT ON VIEW outlast._queue_load IS 'How many unfinished instances each queue has.';

CREATE FUNCTION outlast.df_drop_queue(caller oid, wanted text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM outlast._lock_queue(caller, wanted);
    IF EXISTS (SELECT FROM outlast._queue_load WHERE queue = wanted) THEN
        RAISE object_in_use USING MESSAGE = format('queue "%s" has unfinished instances', wanted),
            HINT = 'Let them end, or cancel them.';
    END IF;
    DELETE FROM outlast.queue WHERE name = wanted;
    DELETE FROM outlast.queue_start WHERE queue = wanted;
END
$$;
COMMENT ON FUNCTION outlast.df_drop_queue IS 'The work of df.drop_queue.';

CREATE FUNCTION df.drop_queue(name text) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'delegate_wrapper';
COMMENT ON FUNCTION df.drop_queue IS 'Removes a queue that has no unfinished instances.';

CREATE VIEW df.queues AS
SELECT q.name, outlast._role(q.stamp, q.owner, q.owner_name) AS owner, q.concurrency, q.partition_concurrency,
       q.rate_limit, q.rate_period, q.paused, coalesce(l.running, 0) AS running, coalesce(l.waiting, 0) AS waiting
FROM outlast.queue AS q LEFT JOIN outlast._queue_load AS l ON l.queue = q.name;
COMMENT ON VIEW df.queues IS 'Each queue, with its limits and how many instances it has admitted and holds back.';

CREATE TABLE outlast.schedule (
    name text COLLATE "C" PRIMARY KEY,
    stamp bigint NOT NULL,
    owner oid NOT NULL,
    owner_name text NOT NULL,
    workflow text COLLATE "C" NOT NULL,
    -- The workflow's version when it was scheduled, which shows whether the name has since changed hands.
    definition bigint NOT NULL,
    input jsonb NOT NULL,
    cron text NOT NULL,
    -- Set if the text above is an interval.
    period interval,
    timezone text NOT NULL,
    overlap text NOT NULL,
    catch_up text NOT NULL,
    paused boolean NOT NULL,
    -- The tick that is owed. It moves on in the transaction that starts that tick, which therefore starts once.
    next_run_at timestamptz,
    -- When that was worked out, which shows a clock that has since been set back.
    planned_at timestamptz NOT NULL,
    last_run_at timestamptz,
    last_instance bigint,
    last_error text,
    skipped bigint NOT NULL
) USING heap WITH (fillfactor = 70);
CREATE INDEX schedule_due ON outlast.schedule (stamp, next_run_at) WHERE next_run_at IS NOT NULL;
COMMENT ON INDEX outlast.schedule_due IS 'The queue of ticks.';
CREATE INDEX schedule_planned ON outlast.schedule (stamp, planned_at) WHERE next_run_at IS NOT NULL;
COMMENT ON INDEX outlast.schedule_planned IS 'Finds the schedules that were planned by a wrong clock.';
COMMENT ON TABLE outlast.schedule IS 'When each schedule starts its workflow, and how its last tick went.';

CREATE FUNCTION df.schedule(
    name text, cron text, workflow text, timezone text DEFAULT 'UTC', overlap text DEFAULT 'skip',
    catch_up text DEFAULT 'none', input jsonb DEFAULT '{}'
) RETURNS timestamptz LANGUAGE c AS 'MODULE_PATHNAME', 'df_schedule_wrapper';
COMMENT ON FUNCTION df.schedule IS 'Creates or replaces a schedule, from cron or an interval, and returns its next run.';

CREATE FUNCTION df.unschedule(name text) RETURNS boolean LANGUAGE c AS 'MODULE_PATHNAME', 'df_unschedule_wrapper';
COMMENT ON FUNCTION df.unschedule IS 'Removes a schedule, and leaves its instances. False if there was none.';

CREATE FUNCTION df.pause_schedule(name text) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'df_pause_schedule_wrapper';
COMMENT ON FUNCTION df.pause_schedule IS 'Stops a schedule''s ticks. They are not made up for.';

CREATE FUNCTION df.resume_schedule(name text) RETURNS timestamptz
    LANGUAGE c AS 'MODULE_PATHNAME', 'df_resume_schedule_wrapper';
COMMENT ON FUNCTION df.resume_schedule IS 'Lets a paused schedule tick again, and returns its next run.';

CREATE FUNCTION df.run_schedule(name text) RETURNS text LANGUAGE c AS 'MODULE_PATHNAME', 'df_run_schedule_wrapper';
COMMENT ON FUNCTION df.run_schedule IS 'Starts a schedule''s workflow now, besides its ticks, and returns the id.';

CREATE VIEW df.schedules WITH (security_barrier) AS
SELECT s.name, role_id AS owner, s.cron, s.workflow, s.timezone, s.overlap, s.catch_up, s.input, s.paused, s.next_run_at,
       s.last_run_at, CASE WHEN s.last_error IS NULL THEN outlast._id(s.last_instance) END AS last_instance_id,
       CASE WHEN s.last_error IS NULL THEN r.status ELSE 'failed' END AS last_status,
       coalesce(s.last_error, r.error ->> 'message') AS last_error, s.skipped
FROM outlast.schedule AS s
LEFT JOIN outlast._runs AS r ON r.id = outlast._id(s.last_instance),
     outlast._role(s.stamp, s.owner, s.owner_name) AS role_id
WHERE outlast._acts_for(outlast._me(), role_id);
COMMENT ON VIEW df.schedules IS 'The current role''s schedules, with their next run and last outcome.';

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
DECLARE
    privilege text;
BEGIN
    IF p_role IS NULL THEN
        RAISE null_value_not_allowed USING MESSAGE = 'p_role cannot be NULL';
    END IF;
    -- An admin also reaches outlast.health(). That stays after a revoke, since df's users need it too.
    FOR privilege IN SELECT net._usage(true, with_grant) UNION ALL SELECT 'USAGE ON SCHEMA outlast' WHERE with_grant LOOP
        EXECUTE format('GRANT %s TO %s %s', privilege, outlast._grantee(p_role),
                       CASE WHEN with_grant THEN 'WITH GRANT OPTION' END);
    END LOOP;
END
$$;
COMMENT ON FUNCTION net.grant_usage
    IS 'Lets a role send requests; and, if asked, see everybody''s and grant the same to others.';

CREATE FUNCTION net.revoke_usage(p_role text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    privilege text;
BEGIN
    IF p_role IS NULL THEN
        RAISE null_value_not_allowed USING MESSAGE = 'p_role cannot be NULL';
    END IF;
    FOR privilege IN SELECT net._usage(true, true) LOOP
        EXECUTE format('REVOKE %s FROM %s CASCADE', privilege, outlast._grantee(p_role));
    END LOOP;
END
$$;
COMMENT ON FUNCTION net.revoke_usage IS 'Takes back what net.grant_usage gave.';
REVOKE ALL ON FUNCTION net.grant_usage, net.revoke_usage FROM PUBLIC;

CREATE FUNCTION net._is_admin() RETURNS boolean STABLE
    RETURN has_function_privilege('net.grant_usage'::regproc, 'EXECUTE');
COMMENT ON FUNCTION net._is_admin IS 'Whether current_user sees every role''s requests.';

CREATE DOMAIN net.http_method AS text CHECK (VALUE ~ '^[A-Za-z0-9_-]{1,32}$');
COMMENT ON DOMAIN net.http_method IS 'An HTTP method, in any letter case.';

CREATE FUNCTION outlast._lane(url text) RETURNS text
    IMMUTABLE STRICT LANGUAGE c AS 'MODULE_PATHNAME', 'net_lane_wrapper';
COMMENT ON FUNCTION outlast._lane IS 'The host and port, or the endpoint, that a request competes for.';

-- The first six columns are pg_net's. The defaults and checks are for rows that are inserted directly.
CREATE TABLE net.http_request_queue (
    id bigserial PRIMARY KEY,
    method net.http_method NOT NULL,
    url text NOT NULL CHECK (octet_length(url) <= 4 << 20),
    headers jsonb CHECK (octet_length(headers::text) <= 4 << 20),
    body bytea,
    timeout_milliseconds integer DEFAULT 5000,
    due timestamptz DEFAULT clock_timestamp(),
    attempts_made integer NOT NULL DEFAULT 0,
    attempts jsonb,
    idempotency_key text NOT NULL DEFAULT gen_random_uuid() CHECK (octet_length(idempotency_key) <= 255),
    order_key text COLLATE "C",
    options jsonb,
    lane text COLLATE "C" GENERATED ALWAYS AS (outlast._lane(url)) STORED,
    owner oid NOT NULL DEFAULT outlast._me(),
    owner_name text NOT NULL DEFAULT current_user,
    stamp bigint NOT NULL DEFAULT outlast._stamp()
) USING heap;
COMMENT ON TABLE net.http_request_queue IS 'Requests that have not ended, including those in flight.';
COMMENT ON COLUMN net.http_request_queue.due
    IS 'When to make the next attempt; NULL while an earlier request has its order_key.';
COMMENT ON SEQUENCE net.http_request_queue_id_seq IS 'Request ids.';
-- The predicates also keep lookups by id off these indexes: see src/delivery/queue.rs.
CREATE INDEX http_request_queue_due ON net.http_request_queue (due, id) WHERE due IS NOT NULL;
COMMENT ON INDEX net.http_request_queue_due IS 'The queue of requests.';
CREATE INDEX http_request_queue_lane ON net.http_request_queue (lane, due, id) WHERE due IS NOT NULL;
COMMENT ON INDEX net.http_request_queue_lane IS 'The queue of each host or endpoint.';
CREATE INDEX http_request_queue_order ON net.http_request_queue (order_key, id) WHERE order_key IS NOT NULL;
COMMENT ON INDEX net.http_request_queue_order IS 'Finds the next request with an order_key.';

-- The first eight columns are pg_net's.
CREATE TABLE net._http_response (
    id bigint,
    status_code integer,
    content_type text,
    headers jsonb,
    content text,
    timed_out boolean,
    error_msg text,
    created timestamptz NOT NULL DEFAULT now(),
    content_bytes bytea,
    attempts jsonb,
    on_response_instance text,
    spared_at timestamptz,
    owner oid NOT NULL DEFAULT outlast._me(),
    owner_name text NOT NULL DEFAULT current_user,
    stamp bigint NOT NULL DEFAULT outlast._stamp()
) USING heap;
COMMENT ON TABLE net._http_response IS 'The outcome of each request, kept for pg_net.ttl.';
COMMENT ON COLUMN net._http_response.content_bytes IS 'The exact body, if content had to replace any of it.';
COMMENT ON COLUMN net._http_response.spared_at IS 'When the row last expired but could not be deleted.';
CREATE INDEX _http_response_id ON net._http_response (id);
COMMENT ON INDEX net._http_response_id IS 'Finds a request''s outcome.';
CREATE INDEX _http_response_expiry ON net._http_response ((coalesce(spared_at, created)));
COMMENT ON INDEX net._http_response_expiry IS 'The queue of outcomes to delete.';

CREATE TABLE net.http_dead_letters (
    id bigint NOT NULL,
    method net.http_method NOT NULL,
    url text NOT NULL,
    headers jsonb,
    body bytea,
    timeout_milliseconds integer,
    status_code integer,
    error_msg text,
    failed_at timestamptz NOT NULL,
    attempts jsonb,
    idempotency_key text NOT NULL,
    order_key text,
    options jsonb,
    owner oid NOT NULL,
    owner_name text NOT NULL,
    stamp bigint NOT NULL
) USING heap;
COMMENT ON TABLE net.http_dead_letters
    IS 'Requests that asked for retries and still failed. net.http_redeliver sends one again.';
CREATE INDEX http_dead_letters_id ON net.http_dead_letters (id);
COMMENT ON INDEX net.http_dead_letters_id IS 'Finds a dead letter.';

-- There is no policy for UPDATE, so not even a blanket GRANT lets a role change a row.
DO $$
DECLARE
    mine constant text := '(owner = (SELECT outlast._me()) AND stamp = (SELECT outlast._stamp())) OR (SELECT net._is_admin())';
    relation text;
BEGIN
    SET LOCAL search_path = pg_catalog, pg_temp;
    FOREACH relation IN ARRAY '{http_request_queue, _http_response, http_dead_letters}'::text[] LOOP
        EXECUTE format('ALTER TABLE net.%I ENABLE ROW LEVEL SECURITY', relation);
        EXECUTE format('CREATE POLICY read_own ON net.%I FOR SELECT USING (%s)', relation, mine);
        EXECUTE format('COMMENT ON POLICY read_own ON net.%I IS %L', relation, 'A role reads its own rows, and an admin all.');
        EXECUTE format('CREATE POLICY delete_own ON net.%I FOR DELETE USING (%s)', relation, mine);
        EXECUTE format('COMMENT ON POLICY delete_own ON net.%I IS %L', relation, 'A role deletes its own rows, and an admin any.');
        EXECUTE format('GRANT SELECT ON net.%I TO PUBLIC', relation);
    END LOOP;
END
$$;
CREATE POLICY insert_plain ON net.http_request_queue FOR INSERT WITH CHECK (
    owner = outlast._me() AND owner_name = current_user AND stamp = outlast._stamp()
    AND id = currval('net.http_request_queue_id_seq') AND attempts IS NULL AND order_key IS NULL AND options IS NULL
);
COMMENT ON POLICY insert_plain ON net.http_request_queue IS 'A direct insert is a plain request of the inserter''s own.';

CREATE FUNCTION outlast._queue_changed(operation text, since timestamptz) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'net_queue_changed_wrapper';
COMMENT ON FUNCTION outlast._queue_changed IS 'Tells the dispatcher, at commit, that SQL changed the queue.';

CREATE FUNCTION outlast._announce_queue_change() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM outlast._queue_changed(TG_OP, now());
    RETURN NULL;
END
$$;
COMMENT ON FUNCTION outlast._announce_queue_change IS 'The trigger on net.http_request_queue.';
REVOKE ALL ON FUNCTION outlast._queue_changed, outlast._announce_queue_change FROM PUBLIC;
CREATE TRIGGER announce AFTER INSERT OR UPDATE OR DELETE OR TRUNCATE ON net.http_request_queue
    FOR EACH STATEMENT EXECUTE FUNCTION outlast._announce_queue_change();
COMMENT ON TRIGGER announce ON net.http_request_queue IS 'Wakes the dispatcher for changes that SQL makes directly.';

CREATE SEQUENCE outlast.request_id;
COMMENT ON SEQUENCE outlast.request_id IS 'Ids of workflows'' requests.';

CREATE TABLE outlast.request (
    id bigint PRIMARY KEY,
    instance bigint NOT NULL,
    task bigint NOT NULL,
    due timestamptz,
    stamp bigint NOT NULL,
    owner oid NOT NULL,
    owner_name text NOT NULL,
    lane text COLLATE "C" NOT NULL,
    -- JSON in UTF-8, whatever the database's encoding.
    head bytea NOT NULL,
    body bytea
) USING heap;
COMMENT ON TABLE outlast.request IS 'Workflows'' HTTP requests that have not ended.';
CREATE INDEX request_task ON outlast.request (instance, task);
COMMENT ON INDEX outlast.request_task IS 'Finds the request of a step.';
CREATE INDEX request_due ON outlast.request (due, id) WHERE due IS NOT NULL;
COMMENT ON INDEX outlast.request_due IS 'The queue of workflows'' requests.';
CREATE INDEX request_lane ON outlast.request (lane, due, id) WHERE due IS NOT NULL;
COMMENT ON INDEX outlast.request_lane IS 'The queue of each host or endpoint.';

-- By the role's name, which means the same after a restore.
CREATE TABLE outlast.request_key (
    owner_name text COLLATE "C",
    key text COLLATE "C",
    request_id bigint NOT NULL,
    kept_since timestamptz NOT NULL DEFAULT clock_timestamp(),
    PRIMARY KEY (owner_name, key)
) USING heap;
COMMENT ON TABLE outlast.request_key IS 'The dedup_key of each recent request.';
CREATE INDEX request_key_expiry ON outlast.request_key (kept_since);
COMMENT ON INDEX outlast.request_key_expiry IS 'The queue of keys to forget.';

CREATE TABLE outlast.egress_refusal (
    host text COLLATE "C" PRIMARY KEY,
    refusals bigint NOT NULL,
    reason text NOT NULL,
    last_refused_at timestamptz NOT NULL
) USING heap;
COMMENT ON TABLE outlast.egress_refusal IS 'The hosts that the egress policy has refused within pg_net.ttl.';
CREATE INDEX egress_refusal_expiry ON outlast.egress_refusal (last_refused_at);
COMMENT ON INDEX outlast.egress_refusal_expiry IS 'The queue of refusals to forget.';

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
COMMENT ON VIEW net.http_attempts IS 'Each attempt of the requests that asked for retries.';

CREATE VIEW net.http_callbacks WITH (security_barrier) AS
SELECT substring(label FROM '^net\.on_response (\d{1,18})$')::bigint AS request_id, id AS instance_id, status,
       error ->> 'message' AS error, created_at, ended_at
FROM df.runs WHERE label LIKE 'net.on\_response %';
COMMENT ON VIEW net.http_callbacks IS 'The current role''s calls of on_response.';
GRANT SELECT ON net.http_attempts, net.http_callbacks TO PUBLIC;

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

    PERFORM net.http_request('POST', TG_ARGV[0],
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

-- A table takes part in adoption by having a column "stamp", and "owner" and "owner_name" if its rows are a role's.
CREATE VIEW outlast._stamped AS
SELECT c.oid::regclass AS relation,
       EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attname = 'owner_name') AS is_owned
FROM pg_class AS c
JOIN pg_namespace AS n ON n.oid = c.relnamespace
WHERE n.nspname IN ('outlast', 'net') AND c.relkind = 'r'
  AND EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attname = 'stamp')
  AND EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = c.oid AND deptype = 'e');
COMMENT ON VIEW outlast._stamped IS 'The tables whose rows say which installation they belong to.';

CREATE FUNCTION outlast._holds_foreign_rows() RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    relation regclass;
    held boolean;
BEGIN
    -- Restored rows come first in their tables, so a sample tells.
    FOR relation IN SELECT s.relation FROM outlast._stamped AS s LOOP
        EXECUTE format('SELECT bool_or(stamp <> $1) FROM (SELECT stamp FROM %s LIMIT 1000) AS sample', relation)
            INTO held USING outlast._stamp();
        IF held THEN
            RETURN true;
        END IF;
    END LOOP;
    RETURN false;
END
$$;
COMMENT ON FUNCTION outlast._holds_foreign_rows IS 'Whether rows of another installation await adoption.';
REVOKE ALL ON FUNCTION outlast._holds_foreign_rows FROM PUBLIC;

CREATE FUNCTION outlast.adopt() RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    here constant bigint := outlast._stamp();
    -- Stands for a role or database that doesn't exist here. Its work fails, and says so.
    nobody constant oid := 4294967295;
    stamped record;
    changed bigint;
    adopted bigint := 0;
BEGIN
    UPDATE outlast.cursor AS c
    SET owner = coalesce(to_regrole(quote_ident(i.owner_name))::oid, nobody),
        target = CASE WHEN c.target = 0 OR i.database = current_database() THEN 0::oid
                      ELSE coalesce((SELECT oid FROM pg_database WHERE datname = i.database), nobody) END
    FROM outlast.instance AS i
    WHERE c.stamp <> here AND i.id = outlast._id(c.instance);
    -- Another cluster's transaction ids mean nothing here: such a step's outcome is unknown.
    UPDATE outlast.inbox SET depends_on = -1 WHERE stamp <> here AND depends_on IS NOT NULL;

    FOR stamped IN SELECT * FROM outlast._stamped LOOP
        EXECUTE format('UPDATE %s SET stamp = $1 %s WHERE stamp <> $1', stamped.relation,
                       CASE WHEN stamped.is_owned THEN ', owner = coalesce(to_regrole(quote_ident(owner_name))::oid, $2)' END)
            USING here, nobody;
        GET DIAGNOSTICS changed = ROW_COUNT;
        adopted := adopted + changed;
    END LOOP;
    PERFORM outlast._survey();
    RETURN adopted;
END
$$;
COMMENT ON FUNCTION outlast.adopt IS 'Takes over work from a restore or a TEMPLATE copy, and returns the number of rows.';
REVOKE ALL ON FUNCTION outlast.adopt FROM PUBLIC;

CREATE FUNCTION outlast._follow_renames() RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET lock_timeout = '1 s' AS $$
DECLARE
    relation regclass;
BEGIN
    FOR relation IN SELECT s.relation FROM outlast._stamped AS s WHERE s.is_owned LOOP
        EXECUTE format('UPDATE %s AS t SET owner_name = r.rolname FROM pg_roles AS r '
                       'WHERE t.stamp = $1 AND r.oid = t.owner AND t.owner_name <> r.rolname', relation)
            USING outlast._stamp();
    END LOOP;
END
$$;
COMMENT ON FUNCTION outlast._follow_renames IS 'Gives rows their owners'' present names, by which a restore finds them.';
REVOKE ALL ON FUNCTION outlast._follow_renames FROM PUBLIC;

CREATE FUNCTION outlast._workers() RETURNS TABLE (
    pid integer, kind text, role regrole, database text, state text, epoch oid, started_at timestamptz, instance_id text
) LANGUAGE c AS 'MODULE_PATHNAME', 'outlast_workers_wrapper';
COMMENT ON FUNCTION outlast._workers IS 'The rows of outlast.workers.';

CREATE VIEW outlast.workers AS SELECT * FROM outlast._workers();
COMMENT ON VIEW outlast.workers IS 'The workers that are ready to serve this installation. Idle ones leave.';

CREATE TYPE outlast.finding AS (name text, status text, detail text, hint text);
COMMENT ON TYPE outlast.finding IS 'One health check. The status is ok, warning or error.';

CREATE FUNCTION outlast._health_workers() RETURNS SETOF outlast.finding
    LANGUAGE c AS 'MODULE_PATHNAME', 'outlast_worker_health_wrapper';
COMMENT ON FUNCTION outlast._health_workers IS 'Health checks of the workers.';

CREATE FUNCTION outlast._health_workflows() RETURNS SETOF outlast.finding
BEGIN ATOMIC
    SELECT 'adoption', CASE WHEN held THEN 'error' ELSE 'ok' END,
           CASE WHEN held THEN 'Work from a restore or a TEMPLATE copy is being held.'
                ELSE 'All work belongs to this installation.' END,
           CASE WHEN held THEN 'If this database should carry on that work: SELECT outlast.adopt();' END
    FROM outlast._holds_foreign_rows() AS held
    UNION ALL
    SELECT 'workflow_backlog', CASE WHEN oldest < now() - interval '1 min' THEN 'warning' ELSE 'ok' END,
           CASE WHEN steps = 0 THEN 'No step is waiting for an executor.'
                ELSE format('Instances with a step to run: %s, the oldest for %s.', steps, date_trunc('second', now() - oldest)) END,
           CASE WHEN oldest < now() - interval '1 min'
                THEN 'Look for long steps in df.waiting, or raise outlast.max_executors.' END
    FROM (SELECT count(*) AS steps, min(ready_at) AS oldest FROM outlast.cursor
          WHERE stamp = outlast._stamp() AND ready_at IS NOT NULL) AS backlog;
END;
COMMENT ON FUNCTION outlast._health_workflows IS 'Health checks of stored workflows.';
REVOKE ALL ON FUNCTION outlast._health_workflows FROM PUBLIC;

-- Each subject brings its own function named outlast._health_<subject>.
CREATE FUNCTION outlast.outlast_health(caller oid) RETURNS SETOF outlast.finding
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    subject regproc;
BEGIN
    FOR subject IN
        SELECT oid FROM pg_proc WHERE pronamespace = 'outlast'::regnamespace AND proname LIKE '\_health\_%' ORDER BY proname DESC
    LOOP
        RETURN QUERY EXECUTE format('SELECT * FROM %s()', subject);
    END LOOP;
END
$$;
COMMENT ON FUNCTION outlast.outlast_health IS 'The work of outlast.health.';

CREATE FUNCTION outlast.health() RETURNS SETOF outlast.finding
    LANGUAGE c AS 'MODULE_PATHNAME', 'delegate_wrapper';
COMMENT ON FUNCTION outlast.health IS 'Whether work is being served; and if not, why, and what to do.';

CREATE FUNCTION outlast._health_http() RETURNS SETOF outlast.finding
BEGIN ATOMIC
    SELECT 'egress', CASE WHEN hosts IS NULL THEN 'ok' ELSE 'warning' END,
           coalesce('The egress policy refused requests to ' || hosts || '.', 'The egress policy has refused nothing lately.'),
           CASE WHEN hosts IS NOT NULL THEN 'Add the hosts that should be reached to outlast.http_allow. See outlast.egress_refusal.' END
    FROM (SELECT string_agg(format('%s (%s)', host, refusals), ', ') AS hosts
          FROM (SELECT * FROM outlast.egress_refusal ORDER BY last_refused_at DESC LIMIT 10) AS latest) AS refused
    UNION ALL
    SELECT 'http_backlog', CASE WHEN oldest < now() - interval '5 min' THEN 'warning' ELSE 'ok' END,
           CASE WHEN requests = 0 THEN 'No request is due.'
                ELSE format('Requests due or in flight: %s, the oldest for %s.', requests, date_trunc('second', now() - oldest)) END,
           CASE WHEN oldest < now() - interval '5 min'
                THEN 'Group net.http_request_queue by lane to find the slow host or paused endpoint, or raise pg_net.batch_size.' END
    FROM (SELECT count(*) AS requests, min(due) AS oldest
          FROM (SELECT due, stamp FROM net.http_request_queue UNION ALL SELECT due, stamp FROM outlast.request) AS queued
          WHERE due <= now() AND stamp = outlast._stamp()) AS backlog
    UNION ALL
    SELECT 'dead_letters', CASE WHEN letters = 0 THEN 'ok' ELSE 'warning' END,
           CASE letters WHEN 0 THEN 'No request has' WHEN 1 THEN '1 request has' ELSE letters || ' requests have' END
               || ' failed for good.',
           CASE WHEN letters > 0 THEN 'Send them again with net.http_redeliver, or delete them from net.http_dead_letters.' END
    FROM (SELECT count(*) AS letters FROM net.http_dead_letters) AS dead;
END;
COMMENT ON FUNCTION outlast._health_http IS 'Health checks of HTTP delivery.';
REVOKE ALL ON FUNCTION outlast._health_http FROM PUBLIC;

-- What the outlast command and its dashboard read. The barrier views in df can't be ordered or limited through an
-- index, so these run as the owner and apply the same rule of visibility themselves.

CREATE INDEX ending_failed_undo ON outlast.ending (ended_at) WHERE failed_undo;
COMMENT ON INDEX outlast.ending_failed_undo IS 'With ending_expiry, finds every instance that ended in a period.';
CREATE INDEX ending_unsuccessful ON outlast.ending (status, instance) WHERE status <> 'completed';
COMMENT ON INDEX outlast.ending_unsuccessful IS 'Pages through failed or cancelled instances, however few they are.';

CREATE FUNCTION outlast._visibility(caller oid) RETURNS text STABLE
    RETURN (SELECT CASE WHEN rolsuper THEN 'true'
                        ELSE format('CASE WHEN i.stamp = %L THEN i.owner = %L ELSE i.owner_name = %L END',
                                    outlast._stamp(), caller, rolname) END
            FROM pg_roles WHERE oid = caller);
COMMENT ON FUNCTION outlast._visibility IS 'The condition of outlast._mine, as SQL text about an instance named i.';

CREATE TYPE df.search_result AS (
    id text, label text, workflow text, version integer, key text, queue text, status text, paused boolean,
    submitted_by text, created_at timestamptz, started_at timestamptz, ended_at timestamptz, error text
);
COMMENT ON TYPE df.search_result IS 'A row of df.search.';

CREATE FUNCTION outlast._search_source(status text, has_phrase boolean) RETURNS text IMMUTABLE
    RETURN CASE status
        WHEN 'pending' THEN 'SELECT instance FROM outlast.cursor WHERE started_at IS NULL'
        WHEN 'running' THEN 'SELECT instance FROM outlast.cursor WHERE started_at IS NOT NULL'
        WHEN 'failed' THEN 'SELECT instance FROM outlast.ending WHERE status = ''failed'''
        -- With the condition outside, the planner merges the two indexes in order.
        WHEN 'cancelled' THEN 'SELECT instance FROM (SELECT instance, status FROM outlast.ending UNION ALL
            SELECT instance, CASE WHEN cancelled OR instance IN (SELECT instance FROM outlast.inbox WHERE kind = ''cancel'')
                                  THEN ''cancelled'' END
            FROM outlast.cursor) AS every WHERE status = ''cancelled'''
        -- A phrase usually leaves fewer than this does.
        WHEN 'completed' THEN CASE WHEN NOT has_phrase THEN 'SELECT instance FROM outlast.ending WHERE status = ''completed''' END
    END;
COMMENT ON FUNCTION outlast._search_source IS 'A query for the instances that may have a status, or NULL to try them all.';

-- Every plan must walk an index backwards and stop at the limit, whatever the statistics say.
CREATE FUNCTION outlast.df_search(caller oid, phrase text, wanted text, before_id text, page_size integer, parent_id text)
RETURNS SETOF df.search_result STABLE LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET enable_sort = off SET jit = off AS $$
DECLARE
    source constant text := CASE WHEN parent_id IS NULL THEN outlast._search_source(wanted, coalesce(phrase, '') <> '')
                                 ELSE 'SELECT number AS instance FROM outlast.instance WHERE parent = $7' END;
    named constant bigint[] := ARRAY(SELECT id FROM outlast.definition WHERE strpos(lower(name COLLATE "default"), lower(phrase)) > 0);
    newest bigint := (SELECT last_value FROM outlast.instance_number);
    oldest bigint;
    returned integer;
    exact bigint;
BEGIN
    IF wanted NOT IN ('pending', 'running', 'completed', 'failed', 'cancelled') THEN
        RAISE invalid_parameter_value USING MESSAGE = format('"%s" is not a status', wanted),
            HINT = 'Use pending, running, completed, failed or cancelled.';
    ELSIF page_size IS NULL OR page_size NOT BETWEEN 1 AND 10000 THEN
        RAISE invalid_parameter_value USING MESSAGE = 'page_size must be between 1 and 10000';
    ELSIF before_id !~ '^[0-9a-f]{8,15}$' THEN
        RAISE invalid_parameter_value USING MESSAGE = format('"%s" is not an instance id', before_id);
    ELSIF parent_id !~ '^[0-9a-f]{8,15}$' THEN
        RAISE invalid_parameter_value USING MESSAGE = format('"%s" is not an instance id', parent_id);
    END IF;
    -- A standby's copy of the sequence runs ahead, which is harmless.
    newest := least(newest, ('x' || lpad(before_id, 16, '0'))::bit(64)::bigint - 1);
    EXECUTE 'SELECT number FROM outlast.instance AS i WHERE id = $1 COLLATE "C" AND ' || outlast._visibility(caller)
    INTO exact USING phrase;

    -- Ids sort as their numbers do only among those of one length, so each length has a pass of its own.
    WHILE page_size > 0 AND newest >= 0 LOOP
        oldest := CASE WHEN newest < 4294967296 THEN 0 ELSE 1::bigint << 4 * (length(to_hex(newest)) - 1) END;
        RETURN QUERY EXECUTE format($query$
            SELECT i.id::text, i.label, d.name COLLATE "default", d.version, i.key, i.queue, r.status, r.paused, i.owner_name,
                   i.created_at, r.started_at, r.ended_at, left(r.error ->> 'message', 1000)
            FROM (SELECT i.* FROM %s AND %s
                    AND ($3 IS NULL OR i.definition = ANY ($4) OR strpos(lower(i.label), $3) > 0 OR strpos(lower(i.key), $3) > 0)
                  ORDER BY %s DESC OFFSET 0) AS i
            CROSS JOIN LATERAL (SELECT * FROM outlast._runs AS r WHERE r.id = i.id OFFSET 0) AS r
            LEFT JOIN LATERAL (SELECT * FROM outlast.definition AS d WHERE d.id = i.definition OFFSET 0) AS d ON true
            WHERE $5 IS NULL OR r.status = $5
            LIMIT $6
            $query$,
            CASE WHEN source IS NULL
                 THEN 'outlast.instance AS i WHERE i.id BETWEEN outlast._id($1) AND outlast._id($2) AND i.number BETWEEN $1 AND $2'
                 ELSE format('(%s) AS s, LATERAL (SELECT * FROM outlast.instance WHERE id = outlast._id(s.instance) OFFSET 0) AS i
                              WHERE s.instance BETWEEN $1 AND $2', source) END,
            outlast._visibility(caller),
            CASE WHEN source IS NULL THEN 'i.id' ELSE 's.instance' END)
        USING greatest(oldest, exact), least(newest, exact), CASE WHEN exact IS NULL THEN nullif(lower(phrase), '') END,
              named, wanted, page_size, ('x' || lpad(parent_id, 16, '0'))::bit(64)::bigint;
        GET DIAGNOSTICS returned = ROW_COUNT;
        page_size := page_size - returned;
        newest := oldest - 1;
    END LOOP;
END
$$;
COMMENT ON FUNCTION outlast.df_search IS 'The work of df.search.';

CREATE FUNCTION df.search(
    phrase text DEFAULT NULL, status text DEFAULT NULL, before_id text DEFAULT NULL, page_size integer DEFAULT 50,
    parent_id text DEFAULT NULL
) RETURNS SETOF df.search_result ROWS 50 LANGUAGE c AS 'MODULE_PATHNAME', 'delegate_wrapper';
COMMENT ON FUNCTION df.search IS 'A page of the current role''s instances, newest first, by id, label, key, workflow or parent.';

CREATE TYPE df.activity_bucket AS (
    start_at timestamptz, submitted bigint, completed bigint, failed bigint, cancelled bigint, backlog bigint
);
COMMENT ON TYPE df.activity_bucket IS 'A row of df.activity. The backlog is the unfinished instances at the bucket''s end.';

-- Only the id has an index, but for much of the table a join on the number is cheaper.
CREATE FUNCTION outlast._ownership(caller oid, instance_number text, in_bulk boolean DEFAULT false) RETURNS text STABLE
    RETURN CASE WHEN outlast._visibility(caller) = 'true' THEN 'true'
                WHEN in_bulk THEN format('%s IN (SELECT number FROM outlast.instance AS i WHERE %s)',
                                         instance_number, outlast._visibility(caller))
                ELSE format('EXISTS (SELECT FROM outlast.instance AS i WHERE i.id = outlast._id(%s) AND %s)',
                            instance_number, outlast._visibility(caller)) END;
COMMENT ON FUNCTION outlast._ownership IS 'The same as outlast._visibility, about the instance with a number.';

CREATE FUNCTION outlast._cursor_ownership(caller oid) RETURNS text STABLE
    RETURN CASE WHEN outlast._visibility(caller) = 'true' THEN 'true'
                ELSE format('CASE WHEN c.stamp = %L THEN c.owner = %L ELSE (SELECT %s) END',
                            outlast._stamp(), caller, outlast._ownership(caller, 'c.instance')) END;
COMMENT ON FUNCTION outlast._cursor_ownership IS 'The same about a cursor named c, which needs no look-up once adopted.';

-- Here and for the metrics: the planner can't tell that there are few groups, and would sort every row on disk.
CREATE FUNCTION outlast.df_activity(caller oid, bucket interval, buckets integer)
RETURNS SETOF df.activity_bucket STABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
SET jit = off SET enable_seqscan = on SET enable_sort = off SET work_mem = '32MB' AS $$
DECLARE
    -- In seconds only, since days and months vary in length.
    width constant interval := make_interval(secs => extract(epoch FROM bucket));
BEGIN
    IF width IS NULL OR width NOT BETWEEN '1 second' AND '366 days' THEN
        RAISE invalid_parameter_value USING MESSAGE = 'bucket must be between 1 second and 1 year';
    ELSIF buckets IS NULL OR buckets NOT BETWEEN 1 AND 1000 THEN
        RAISE invalid_parameter_value USING MESSAGE = 'buckets must be between 1 and 1000';
    END IF;
    -- Nothing records the backlog: it is today's, with what has come and gone since taken back.
    RETURN QUERY EXECUTE format($query$
        WITH arrivals AS (
            SELECT date_bin($1, i.created_at, $2) AS start_at, count(*) AS submitted
            FROM outlast.instance AS i WHERE i.created_at >= $2 AND %s GROUP BY 1
        ), departures AS (
            SELECT date_bin($1, e.ended_at, $2) AS start_at, count(*) AS ended,
                   count(*) FILTER (WHERE e.status = 'completed') AS completed,
                   count(*) FILTER (WHERE e.status = 'failed') AS failed,
                   count(*) FILTER (WHERE e.status = 'cancelled') AS cancelled
            FROM (SELECT instance, ended_at, status FROM outlast.ending WHERE stamp = $4 AND NOT failed_undo
                  UNION ALL SELECT instance, ended_at, status FROM outlast.ending WHERE failed_undo) AS e
            WHERE e.ended_at >= $2 AND %s GROUP BY 1
        )
        SELECT start_at, coalesce(submitted, 0), coalesce(completed, 0), coalesce(failed, 0), coalesce(cancelled, 0),
               greatest(0, (SELECT count(*) FROM outlast.cursor AS c WHERE %s) + coalesce(
                   sum(coalesce(ended, 0) - coalesce(submitted, 0))
                   OVER (ORDER BY start_at ROWS BETWEEN 1 FOLLOWING AND UNBOUNDED FOLLOWING), 0))::bigint
        FROM generate_series($2, $2 + $1 * ($3 - 1), $1) AS start_at
        LEFT JOIN arrivals USING (start_at) LEFT JOIN departures USING (start_at)
        ORDER BY start_at
        $query$, outlast._visibility(caller), outlast._ownership(caller, 'e.instance', width * buckets > '2 days'),
        outlast._cursor_ownership(caller))
    USING width, date_bin(width, clock_timestamp(), '2000-01-01 00:00 UTC') - width * (buckets - 1), buckets, outlast._stamp();
END
$$;
COMMENT ON FUNCTION outlast.df_activity IS 'The work of df.activity.';

CREATE FUNCTION df.activity(bucket interval DEFAULT '1 minute', buckets integer DEFAULT 60)
    RETURNS SETOF df.activity_bucket ROWS 60 LANGUAGE c AS 'MODULE_PATHNAME', 'delegate_wrapper';
COMMENT ON FUNCTION df.activity IS 'The current role''s throughput, failures and backlog over time, oldest first.';

CREATE TYPE outlast.metric AS (name text, labels jsonb, value double precision, type text, help text);
COMMENT ON TYPE outlast.metric IS 'One sample, in Prometheus''s terms.';

CREATE FUNCTION outlast.outlast__workflow_metrics(caller oid)
RETURNS SETOF outlast.metric STABLE LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
SET jit = off SET enable_seqscan = on SET enable_sort = off SET work_mem = '32MB' AS $$
BEGIN
    RETURN QUERY EXECUTE format($query$
        WITH unfinished AS (
            SELECT CASE WHEN cancelled THEN 'cancelled' WHEN started_at IS NULL THEN 'pending' ELSE 'running' END AS status,
                   count(*) AS instances, count(ready_at) AS ready, min(ready_at) AS oldest
            FROM outlast.cursor AS x WHERE %1$s GROUP BY 1
        ), finished AS (
            SELECT status, count(*) AS instances, count(*) FILTER (WHERE ended_at > now() - interval '5 min') AS lately,
                   count(*) FILTER (WHERE failed_undo) AS failed_undos
            FROM outlast.ending AS x WHERE %1$s GROUP BY 1
        )
        SELECT 'outlast_instances', jsonb_build_object('status', status),
               (coalesce(u.instances, 0) + coalesce(f.instances, 0))::float8, 'gauge', 'Instances that have not been purged.'
        FROM unnest('{pending,running,completed,failed,cancelled}'::text[]) AS status
        LEFT JOIN unfinished AS u USING (status) LEFT JOIN finished AS f USING (status)
        UNION ALL
        SELECT 'outlast_instances_ended_5m', jsonb_build_object('status', status), coalesce(lately, 0), 'gauge',
               'Instances that ended in the last five minutes.'
        FROM unnest('{completed,failed,cancelled}'::text[]) AS status LEFT JOIN finished USING (status)
        UNION ALL
        SELECT 'outlast_failed_undos', '{}', coalesce(sum(failed_undos), 0), 'gauge', 'Instances with an undo that failed.'
        FROM finished
        UNION ALL
        SELECT 'outlast_ready_instances', '{}', coalesce(sum(ready), 0), 'gauge', 'Instances with a step to run.' FROM unfinished
        UNION ALL
        SELECT 'outlast_oldest_ready_seconds', '{}', greatest(0, extract(epoch FROM now() - min(oldest))), 'gauge',
               'The longest that an instance has had a step to run.'
        FROM unfinished
        $query$,
        -- These are only counts, so a monitoring role gets everybody's.
        CASE WHEN pg_has_role(caller, 'pg_read_all_stats', 'USAGE') THEN 'true'
             ELSE outlast._ownership(caller, 'x.instance', in_bulk => true) END);
END
$$;
COMMENT ON FUNCTION outlast.outlast__workflow_metrics IS 'The work of outlast._workflow_metrics.';

CREATE FUNCTION outlast._workflow_metrics() RETURNS SETOF outlast.metric
    ROWS 11 LANGUAGE c AS 'MODULE_PATHNAME', 'delegate_wrapper';
COMMENT ON FUNCTION outlast._workflow_metrics IS 'The rows of outlast.metrics about instances.';

CREATE VIEW outlast.metrics WITH (security_invoker) AS
SELECT * FROM outlast._workflow_metrics()
UNION ALL
SELECT 'outlast_workers', jsonb_build_object('kind', kind, 'state', state), count(w.pid), 'gauge', 'Workers of this database.'
FROM unnest('{dispatcher,executor}'::text[]) AS kind CROSS JOIN unnest('{busy,idle}'::text[]) AS state
LEFT JOIN outlast._workers() AS w USING (kind, state) GROUP BY kind, state
UNION ALL
SELECT 'outlast_health', jsonb_build_object('check', name), CASE status WHEN 'ok' THEN 0 WHEN 'warning' THEN 1 ELSE 2 END,
       'gauge', 'Each check of outlast.health(): 0 is ok, 1 a warning, 2 an error.'
FROM outlast.health()
UNION ALL
SELECT 'outlast_http_requests', jsonb_build_object('state', state), requests, 'gauge', 'Requests of schema net that have not ended.'
FROM (SELECT count(*) FILTER (WHERE due <= now()) AS due, count(*) AS every FROM net.http_request_queue) AS queued,
     LATERAL (VALUES ('due', due), ('later', every - due)) AS states (state, requests)
UNION ALL
SELECT 'outlast_http_dead_letters', '{}', count(*), 'gauge', 'Requests that have failed for good.' FROM net.http_dead_letters;
COMMENT ON VIEW outlast.metrics IS 'Counts and health checks for monitoring. outlast ui serves them at /metrics.';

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

-- What holds for every object, done once so that no new one can be forgotten.
DO $$
DECLARE
    object record;
BEGIN
    SET LOCAL search_path = pg_catalog, pg_temp;
    FOR object IN
        SELECT c.oid::regclass AS name, c.relkind, n.nspname, c.oid = ANY (e.extconfig) AS is_dumped
        FROM pg_class AS c
        JOIN pg_namespace AS n ON n.oid = c.relnamespace, pg_extension AS e
        WHERE e.extname = 'pg_outlast' AND n.nspname IN ('df', 'net', 'outlast') AND c.relkind IN ('r', 'S')
    LOOP
        IF object.is_dumped IS NOT TRUE AND object.name <> 'outlast.installation'::regclass THEN
            PERFORM pg_extension_config_dump(object.name, '');
        END IF;
        -- With no policy, a stray GRANT or pg_write_all_data still reads and writes nothing.
        IF object.relkind = 'r' AND object.nspname = 'outlast' THEN
            EXECUTE format('ALTER TABLE %s ENABLE ROW LEVEL SECURITY', object.name);
        END IF;
    END LOOP;

    -- These trust their first argument to be the caller: see src/api/delegate.rs.
    FOR object IN
        SELECT p.oid::regprocedure AS name FROM pg_proc AS p
        WHERE p.pronamespace = 'outlast'::regnamespace AND p.proargnames[1] = 'caller'
    LOOP
        EXECUTE format('REVOKE ALL ON FUNCTION %s FROM PUBLIC', object.name);
    END LOOP;
END
$$;

-- pg_dump restores materialized views last of all, after users' keys and grants, also with --jobs.
-- This one's refresh therefore marks the end of a restore. Creating it wakes the workers for the first time.
CREATE MATERIALIZED VIEW outlast.restored AS SELECT outlast.adopt() AS adopted_rows;
COMMENT ON MATERIALIZED VIEW outlast.restored IS 'Refreshed at the end of a restore, which adopts the restored work.';
SELECT pg_catalog.pg_extension_config_dump('outlast.restored', '');

