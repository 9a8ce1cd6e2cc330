-- Work in every kind of state, each piece held there until the test lets it go. It must run on every release.
-- A wait lasts an hour, and the test moves the clock. Any other hold is the signal "go", or the gate.
CREATE TABLE gate (is_open boolean);
INSERT INTO gate VALUES (false);
CREATE TABLE effects (tag text);
CREATE TABLE owed (tag text);
CREATE TABLE parked (label text PRIMARY KEY, id text, state text, outcome text);
CREATE TABLE requests (path text PRIMARY KEY, id bigint, state text);

CREATE FUNCTION owe(VARIADIC tags text[]) RETURNS void LANGUAGE sql AS 'INSERT INTO owed SELECT unnest(tags)';
-- A step that leaves the value of a SQL expression.
CREATE FUNCTION leaves(expression text) RETURNS text RETURN format('INSERT INTO effects VALUES (%s)', expression);
-- A step that must take effect once, and one that must not at all.
CREATE FUNCTION once(tag text) RETURNS text LANGUAGE sql AS 'SELECT owe(tag); SELECT leaves(quote_literal(tag))';
CREATE FUNCTION never(tag text) RETURNS text RETURN leaves(quote_literal(tag));
CREATE FUNCTION go() RETURNS text RETURN df.wait_for_signal('go');
CREATE FUNCTION fails_until_open() RETURNS text RETURN 'SELECT 1 / is_open::int FROM gate';
CREATE FUNCTION await_gate() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    WHILE NOT (SELECT is_open FROM gate) LOOP
        PERFORM pg_sleep(0.05);
    END LOOP;
END
$$;

CREATE FUNCTION note(label text, state text, id text, outcome text DEFAULT 'completed') RETURNS void
    LANGUAGE sql AS 'INSERT INTO parked VALUES (label, id, state, outcome)';
CREATE FUNCTION park(label text, state text, graph text, outcome text DEFAULT 'completed') RETURNS void
    RETURN note(label, state, df.start(once(label || ' began') ~> graph, label), outcome);
CREATE FUNCTION id(label text) RETURNS text RETURN (SELECT id FROM parked WHERE parked.label = id.label);

SELECT df.define('plain', leaves('$input.tag')), df.define('gated', go() ~> leaves('$input.tag') ~> 'SELECT $input.tag AS tag');
CREATE FUNCTION tagged(tag text) RETURNS jsonb LANGUAGE sql AS $$ SELECT owe(tag); SELECT jsonb_build_object('tag', tag) $$;

-- Each node kind, waiting or around a wait.
SELECT park('sleep', 'running: sleep', df.sleep(3600) ~> once('slept')),
       park('sleep_for', 'running: sleep', df.sleep_for('1 h') ~> once('slept for')),
       park('sleep_until', 'running: sleep', df.sleep_until(now() + '1 h') ~> once('slept until')),
       park('cron', 'running: schedule',
            df.wait_for_schedule(to_char((now() + '1 h') AT TIME ZONE 'UTC', 'FMMI FMHH24 * * *')) ~> once('cron came')),
       park('signal', 'running: signal', (go() |=> 's') ~> leaves('$s.data.word')), owe('heard'),
       park('signal timeout', 'running: signal', (df.wait_for_signal('none', 3600) |=> 's') ~> leaves($$'timed out ' || $s.timed_out$$)),
       owe('timed out true'),
       park('http', 'running: http', (df.http(url('/held/step'), timeout_seconds => 600) |=> 'r') ~> leaves('$r.body')), owe('/held/step'),
       park('multipart', 'running: http',
            df.expect(df.http_multipart(url('/held/parts'), parts => '[{"name": "a", "data_b64": "YQ=="}]', timeout_seconds => 600))
            ~> once('parts sent')),
       park('join', 'running: signal, sleep', df.join3(once('join a'), go() ~> once('join b'), df.sleep(3600)) ~> once('joined')),
       park('race', 'running: signal, sleep', df.race(go() ~> once('race won'), df.sleep(86400) ~> never('race lost'))),
       park('if', 'running: signal', df.if(go() ~> 'SELECT false', never('then'), once('else'))),
       park('if_rows', 'running: signal', ('SELECT 1' |=> 'r') ~> df.if_rows('r', go() ~> once('had rows'), never('had none'))),
       park('loop', 'running: signal', df.loop(
            leaves($$'pass ' || (SELECT count(*) + 1 FROM effects WHERE tag ^@ 'pass ')$$)
            ~> df.if($$SELECT count(*) = 2 FROM effects WHERE tag ^@ 'pass '$$, go(), 'SELECT'),
            $$SELECT count(*) < 3 FROM effects WHERE tag ^@ 'pass '$$)), owe('pass 1', 'pass 2', 'pass 3'),
       park('failing loop', 'running: loop', df.loop(fails_until_open() ~> df.break(), NULL, true) ~> once('broke out')),
       park('timeout', 'running: signal', df.catch(df.timeout(df.wait_for_signal('none'), '1 h'), once('timeout caught'))),
       park('catch', 'running: signal', df.catch(df.fail('caught'), go() ~> leaves('$error.message'))), owe('caught'),
       park('call', 'running: child', (df.call('gated', tagged('child')::text) |=> 'c') ~> leaves($$$c.tag || ' returned'$$)),
       owe('child returned'),
       park('retry', 'running: retry', df.retry(df.http(url('/down/step')), delay => '1 h') ~> once('retried')),
       -- These requests' keys depend on the pass and the item too.
       park('nested retry', 'running: retry, retry', df.loop(('SELECT generate_series(1, 2) AS n' |=> 'items')
            ~> df.for_each('items', 'item', df.retry(df.http(url('/down/item') || '$item.n'), delay => '1 h')), 'SELECT false')),
       park('fan-out', 'running: signal, signal', ($$SELECT n, repeat('x', 500) FROM generate_series(1, 30) AS n$$ |=> 'items')
            ~> (df.for_each('items', 'item', df.if('SELECT $item.n IN (15, 16)', go(), 'SELECT')
                                             ~> leaves($$'item ' || $item.n$$), 2) |=> 'results')
            ~> leaves($$'results ' || jsonb_array_length($results::jsonb)$$)),
       owe(VARIADIC ARRAY(SELECT 'item ' || generate_series(1, 30))), owe('results 30');

-- What an instance carries: a value too large for its state, the variables of its start, and a signal not yet taken.
SELECT df.setvar('word', 'captured');
SELECT park('values', 'running: signal', ($$SELECT repeat('é', 100000) AS text$$ |=> 'large') ~> go()
            ~> (df.wait_for_signal('early') |=> 's') ~> leaves($$concat_ws(' ', length($large.text), '{word}', $s.data.word)$$)),
       owe('100000 captured early');
SELECT df.setvar('word', 'changed'), df.send(id('values'), 'early', '{"word": "early"}', dedupe_key => 'first');

-- Undos, and instances that have ended.
SELECT park('undos owed', 'running: signal',
            df.with_undo(once('a done'), once('a undone')) ~> df.with_undo(once('b done'), once('b undone')) ~> go() ~> df.fail('late'),
            'failed'),
       park('undo running', 'running undoing: signal',
            df.with_undo(once('c done'), once('c undone')) ~> df.with_undo(once('d done'), go() ~> once('d undone')) ~> df.fail('early'),
            'failed'),
       park('cancelled undo', 'cancelled undoing: signal',
            df.with_undo(once('e done'), go() ~> once('e undone')) ~> df.wait_for_signal('none'), 'cancelled'),
       park('undo failed', 'failed with a failed undo',
            df.with_undo(once('f done'), fails_until_open() ~> once('f undone')) ~> df.fail('early'), 'failed'),
       park('failed', 'failed', df.http(url('/down/failed')) ~> once('repaired')),
       park('completed', 'completed', once('forked') ~> 'SELECT 7 AS n'),
       park('paused', 'running paused: paused', df.wait_for_signal('pause') ~> once('resumed')),
       park('to cancel', 'running: signal', df.with_undo(once('g done'), once('g undone')) ~> df.wait_for_signal('none'), 'cancelled'),
       park('to cancel in the window', 'running: signal', df.wait_for_signal('none') ~> never('not cancelled'), 'cancelled'),
       park('to signal', 'running: signal', df.wait_for_signal('own') ~> once('signalled')),
       park('to signal in the window', 'running: signal, signal, signal',
            df.join3(df.wait_for_signal('commit'), df.wait_for_signal('immediate'), df.wait_for_signal('send')) ~> once('signalled thrice'));

-- Queues and schedules.
SELECT df.create_queue('single', concurrency => 1), df.create_queue('partitioned', partition_concurrency => 1),
       df.create_queue('limited', rate_limit => 1, rate_period => '1 h'), df.create_queue('stopped'), df.pause_queue('stopped');
SELECT note('admitted', 'running: signal', df.submit('gated', tagged('admitted'), queue => 'single')),
       note('queued', 'pending: queue', df.submit('plain', tagged('queued'), key => 'key', queue => 'single')),
       note('in partition', 'running: signal', df.submit('gated', tagged('in partition'), queue => 'partitioned', partition_key => 'p')),
       note('behind partition', 'pending: queue', df.submit('plain', tagged('behind partition'), queue => 'partitioned', partition_key => 'p')),
       note('within rate', 'completed', df.submit('plain', tagged('within rate'), queue => 'limited')),
       note('over rate', 'pending: queue', df.submit('plain', tagged('over rate'), queue => 'limited')),
       note('in paused queue', 'pending: queue', df.submit('plain', tagged('in paused queue'), queue => 'stopped')),
       note('run_at', 'pending: start', df.submit('plain', tagged('run_at'), run_at => now() + '1 h')),
       df.schedule('daily', to_char((now() + '1 h') AT TIME ZONE 'UTC', 'FMMI FMHH24 * * *'), 'plain', catch_up => 'all', input => tagged('tick'));

-- Requests.
CREATE FUNCTION called_back(response net._http_response) RETURNS void
    LANGUAGE sql AS $$ INSERT INTO effects VALUES ('called back for ' || response.content) $$;
INSERT INTO requests VALUES
    ('/up/answered', net.http_request('POST', url('/up/answered'), timeout_milliseconds => 600000, dedup_key => 'key'), 'answered'),
    ('/held/request', net.http_request('POST', url('/held/request'), timeout_milliseconds => 600000, order_key => 'line',
                                       on_response => 'called_back'), 'queued after 0 attempts'),
    ('/up/ordered', net.http_request('POST', url('/up/ordered'), timeout_milliseconds => 600000, order_key => 'line'), 'queued after 0 attempts'),
    ('/up/later', net.http_request('POST', url('/up/later'), timeout_milliseconds => 600000, not_before => now() + '1 h'), 'queued after 0 attempts'),
    ('/down/request', net.http_request('POST', url('/down/request'), timeout_milliseconds => 600000, max_attempts => 2, retry_delay => '1 h'),
     'queued after 1 attempts'),
    ('/down/dead', net.http_request('POST', url('/down/dead'), timeout_milliseconds => 600000, max_attempts => 2, retry_delay => '1 ms'), 'dead letter');
SELECT owe('called back for /held/request');

CREATE TABLE hooked (n int);
DO $$ BEGIN
    EXECUTE format('CREATE TRIGGER hook AFTER INSERT ON hooked FOR EACH ROW EXECUTE FUNCTION net.webhook(%L, %L)',
                   url('/up/webhook'), '{"timeout_milliseconds": 600000}');
END $$;

CREATE VIEW misplaced AS
SELECT label, state AS expected, found
FROM parked AS p, LATERAL (
    SELECT concat(status, CASE WHEN paused THEN ' paused' END, CASE WHEN undoing THEN ' undoing' END,
                  CASE WHEN failed_undo THEN ' with a failed undo' END,
                  (SELECT ': ' || string_agg(waiting_for, ', ' ORDER BY waiting_for) FROM df.waiting WHERE instance_id = p.id))
    FROM (SELECT) AS always LEFT JOIN df.runs AS r ON r.id = p.id
) AS instance (found)
WHERE found <> state
UNION ALL
SELECT path, state, found
FROM requests AS r, coalesce(
    (SELECT format('queued after %s attempts', attempts_made) FROM net.http_request_queue WHERE id = r.id),
    (SELECT 'dead letter' FROM net.http_dead_letters WHERE id = r.id),
    (SELECT 'answered' FROM net._http_response WHERE id = r.id), 'lost') AS found
WHERE found <> state;

-- The failing loop adds to its history for as long as it runs, and its next pass is never far off.
CREATE VIEW history AS
SELECT format('%s: %s', label, (sequence, node_id, node_type, result_name, execution, attempt, is_undo, status, started_at,
                                ended_at, md5(statement), md5(result::text), sqlstate, error, child_id)) AS entry
FROM parked, df.history(id) WHERE ended_at IS NOT NULL AND label <> 'failing loop';
CREATE VIEW timers AS
SELECT format('%s: %s until %s', label, waiting_for, until) AS timer
FROM parked JOIN df.waiting ON instance_id = id WHERE until IS NOT NULL AND label NOT IN ('failing loop', 'race')
UNION ALL SELECT format('%s at %s', name, next_run_at) FROM df.schedules
UNION ALL SELECT format('%s at %s', url, due) FROM net.http_request_queue WHERE due > now() + '10 min';
