-- A workflow with one of most things to draw. It stops at the signal.
CREATE TABLE items AS SELECT n AS id, 10 AS stock FROM generate_series(1, 3) AS n;
SELECT df.start(
    ('SELECT id FROM items' |=> 'lines')
    ~> df.with_undo('UPDATE items SET stock = stock - 1' |=> 'reserve', 'UPDATE items SET stock = stock + 1' |=> 'release')
    ~> (df.retry(df.expect(df.http('{service}/charges')), delay => '0.4 s') |=> 'charge')
    ~> df.join(df.for_each('lines', 'line', 'SELECT pg_sleep(0.1)' |=> 'pack'),
               df.wait_for_signal('approve', 86400) |=> 'approval')
    ~> ('SELECT 12345678901234567890 AS parcel' |=> 'ship'),
    'Order 1042');
