-- One batch of every kind of work. Each SQL step leaves a tagged row, and the table has no key to hide a repeat.
CREATE TABLE batches (batch int PRIMARY KEY);
CREATE TABLE started (batch int, kind text, id text);
CREATE TABLE requested (batch int, id bigint);

CREATE FUNCTION effect(batch anyelement, tag text) RETURNS text LANGUAGE sql
    AS $$ SELECT format('INSERT INTO effects VALUES (%s, %L)', batch, tag) $$;

CREATE FUNCTION submit_batch(n int, url text) RETURNS void LANGUAGE plpgsql AS $body$
BEGIN
    INSERT INTO batches VALUES (n);
    INSERT INTO requested VALUES (n, net.http_post(url || '/plain/' || n, timeout_milliseconds => 600000));
    INSERT INTO started SELECT n, kind, df.start(graph, kind) FROM (VALUES
        ('chain', effect(n, 'first') ~> (effect(n, 'left') & effect(n, 'right')) ~> df.sleep_for('5 ms') ~> effect(n, 'last')),
        ('retry', df.retry(df.expect(df.http(url || '/flaky/' || n, timeout_seconds => 600)), delay => '5 ms') ~> effect(n, 'retried')),
        ('timeout', df.catch(df.timeout(effect(n, 'too slow') || '; SELECT pg_sleep(600)', '20 ms'), effect(n, 'timed out'))),
        ('saga', df.catch(df.with_undo(effect(n, 'done'), effect(n, 'undone')) ~> 'SELECT 1 / 0', effect(n, 'caught'))),
        ('for_each', ('SELECT g FROM generate_series(1, 3) AS g' |=> 'items')
            ~> df.for_each('items', 'item', format($$INSERT INTO effects VALUES (%s, 'item ' || $item.g)$$, n), 2)),
        ('prod', df.wait_for_signal('go') ~> effect(n, 'signalled'))
    ) AS graphs (kind, graph);
    INSERT INTO started VALUES (n, 'remote', df.start(effect(n, 'there') ~> effect(n, 'there again'), 'remote', 'other'));
END
$body$;

-- What an operator does meanwhile. Returns the number of batches that are not through.
CREATE FUNCTION tend() RETURNS bigint LANGUAGE plpgsql SET lock_timeout = '100 ms' AS $$
DECLARE
    run record;
BEGIN
    FOR run IN SELECT *, df.status(id) AS status FROM started LOOP
        IF run.status IN ('completed', 'failed', 'cancelled') THEN
            DELETE FROM started WHERE id = run.id;
        ELSIF run.kind = 'prod' THEN
            PERFORM df.signal(run.id, 'go');
            UPDATE started SET kind = 'signalled' WHERE id = run.id;
        END IF;
    END LOOP;
    RETURN (SELECT count(DISTINCT batch) FROM (
        SELECT batch FROM started UNION ALL SELECT batch FROM net.http_request_queue JOIN requested USING (id)
    ) AS open);
END
$$;
