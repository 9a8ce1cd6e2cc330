-- Order fulfilment: each new order is reserved, charged, approved and shipped. `make demo` runs this.
--
-- To run it yourself, allow the payment service in outlast.http_allow, load this file, and then:
--
--   SELECT df.setvar('payments_url', 'http://127.0.0.1:8080');
--   INSERT INTO orders (sku, quantity) VALUES ('kettle', 2);
--   SELECT approve(1, 'finance');
--
-- The service takes POST /charges and answers {"id": "..."}. A crash can repeat a request, so it must
-- charge once for each Idempotency-Key.

CREATE TABLE stock (sku text PRIMARY KEY, cents int NOT NULL, available int NOT NULL CHECK (available >= 0));
INSERT INTO stock VALUES ('kettle', 3900, 1000), ('teapot', 2400, 1000), ('mug', 900, 1000);

CREATE TABLE orders (
    id       bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    sku      text NOT NULL REFERENCES stock,
    quantity int NOT NULL CHECK (quantity > 0),
    workflow text NOT NULL
);

-- These have no unique keys, so that a repeated step would show as a second row.
CREATE TABLE reservations (order_id bigint NOT NULL REFERENCES orders, cents int NOT NULL);
CREATE TABLE payments (order_id bigint NOT NULL REFERENCES orders, charge_id text NOT NULL);
CREATE TABLE shipments (order_id bigint NOT NULL REFERENCES orders, approved_by text NOT NULL);

CREATE FUNCTION reserve(wanted bigint) RETURNS SETOF reservations LANGUAGE sql AS $$
    WITH taken AS (
        UPDATE stock SET available = available - orders.quantity
        FROM orders WHERE orders.id = wanted AND orders.sku = stock.sku
        RETURNING orders.id, orders.quantity * stock.cents
    )
    INSERT INTO reservations SELECT * FROM taken RETURNING *
$$;

-- The workflow starts in the order's own transaction: if that rolls back, it never existed.
CREATE FUNCTION fulfil() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    NEW.workflow := df.start(
        (format('SELECT * FROM reserve(%s)', NEW.id) |=> 'reserved')
        ~> (df.http('{payments_url}/charges', 'POST',
                    '{"order": $reserved.order_id, "cents": $reserved.cents}',
                    '{"Content-Type": "application/json"}') |=> 'charge')
        ~> 'INSERT INTO payments VALUES ($reserved.order_id, $charge.body.id)'
        ~> (df.wait_for_signal('approval') |=> 'approval')
        ~> 'INSERT INTO shipments VALUES ($reserved.order_id, $approval.data.by)',
        label => 'order ' || NEW.id);
    RETURN NEW;
END
$$;

CREATE TRIGGER fulfil BEFORE INSERT ON orders FOR EACH ROW EXECUTE FUNCTION fulfil();

-- An approval that comes early is kept until the workflow waits for it.
CREATE FUNCTION approve(wanted bigint, approver text) RETURNS text LANGUAGE sql AS $$
    SELECT df.signal(workflow, 'approval', json_build_object('by', approver)::text) FROM orders WHERE id = wanted
$$;
