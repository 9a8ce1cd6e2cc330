-- A payment saga: reserve stock, charge the card, book a courier. If a later step fails, earlier ones are undone.
--
--   SELECT df.setvar('api', 'http://127.0.0.1:8080');
--   SELECT df.submit('checkout', '{"order": 1, "sku": "kettle", "cents": 3900}', key => 'order 1');
--
-- The service takes POST /charges, /refunds and /pickups, and acts once for each Idempotency-Key.

CREATE TABLE inventory (sku text PRIMARY KEY, available int NOT NULL CHECK (available >= 0));
INSERT INTO inventory VALUES ('kettle', 10);
CREATE TABLE checkouts (order_id bigint PRIMARY KEY, outcome text NOT NULL);

-- A 503 or a lost connection is tried again. A 402 is an answer, so it fails at once.
CREATE FUNCTION post(path text, body text) RETURNS text
    RETURN df.expect(df.retry(df.http('{api}' || path, 'POST', body, '{"Content-Type": "application/json"}'),
                              max_attempts => 8, delay => '200 ms'));

SELECT df.define('checkout', df.catch(
    df.with_undo('UPDATE inventory SET available = available - 1 WHERE sku = $input.sku',
                 'UPDATE inventory SET available = available + 1 WHERE sku = $input.sku')
    -- The refund names the order, not the charge: it also runs when the charge got no reply.
    ~> df.with_undo(post('/charges', '{"order": $input.order, "cents": $input.cents}'),
                    post('/refunds', '{"order": $input.order}'))
    ~> df.timeout(post('/pickups', '{"order": $input.order}'), '10 min')
    ~> $$INSERT INTO checkouts VALUES ($input.order, 'shipped')$$,

    'INSERT INTO checkouts VALUES ($input.order, $error.message)'
));
