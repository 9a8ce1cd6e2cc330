-- A workflow with one of most things to draw. It stops at the signal.
CREATE TABLE items AS SELECT n AS id, 10 AS stock FROM generate_series(1, 3) AS n;
CREATE TABLE parcels (parcel bigint DEFAULT 9007199254740993);
SELECT df.start(
    ('SELECT id FROM items' |=> 'lines')
    ~> df.with_undo('UPDATE items SET stock = stock - 1' |=> 'reserve', 'UPDATE items SET stock = stock + 1' |=> 'release')
    ~> (df.retry(df.expect(df.http('{service}/charges')), delay => '0.4 s') |=> 'charge')
    ~> df.join(df.for_each('lines', 'line', 'SELECT $line.id, pg_sleep(0.2)' |=> 'pack', 1),
               df.wait_for_signal('approve', 86400) |=> 'approval')
    ~> ('INSERT INTO parcels DEFAULT VALUES RETURNING parcel' |=> 'ship'),
    'Order 1042');
