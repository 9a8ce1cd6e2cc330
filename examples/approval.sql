-- An approval with a deadline: a reminder after one day, and a refusal after three.
--
--   INSERT INTO expenses (id, cents) VALUES (1, 12000);
--   SELECT df.submit('approve expense', '{"id": 1}', key => '1');
--   SELECT decide(1, 'approved', 'event 81');
--
-- To see all three days at once:
--
--   BEGIN; SELECT node_type, status, ended_at FROM df.test('approve expense', '{"id": 1}'); ROLLBACK;

CREATE TABLE expenses (id bigint PRIMARY KEY, cents int NOT NULL, state text NOT NULL DEFAULT 'open', reminders int NOT NULL DEFAULT 0);

SELECT df.define('approve expense', df.race(
    (df.wait_for_signal('decision') |=> 'decision')
    ~> 'UPDATE expenses SET state = $decision.data.verdict WHERE id = $input.id',

    df.sleep_for('1 day')
    ~> 'UPDATE expenses SET reminders = reminders + 1 WHERE id = $input.id'
    ~> df.sleep_for('2 days')
    ~> $$UPDATE expenses SET state = 'expired' WHERE id = $input.id$$
));

-- What a webhook's handler calls. It answers delivered, buffered, duplicate or finished; NULL for an unknown expense.
CREATE FUNCTION decide(expense bigint, verdict text, event_id text) RETURNS text LANGUAGE sql AS $$
    SELECT df.send(id, 'decision', jsonb_build_object('verdict', verdict), dedupe_key => event_id)
    FROM df.find('approve expense', expense::text) AS id WHERE id IS NOT NULL
$$;
