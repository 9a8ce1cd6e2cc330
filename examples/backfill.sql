-- A backfill of a million rows, in batches that each commit by themselves and run exactly once.
--
--   SELECT df.submit('backfill', '{"batch": 10000}', key => 'balance in cents');
--   SELECT * FROM df.progress(df.find('backfill', 'balance in cents'));
--
-- df.pause and df.resume hold it and let it go on. After a crash it goes on by itself.

CREATE TABLE accounts AS SELECT id, id % 1000 AS balance FROM generate_series(1, 1000000) AS id;
ALTER TABLE accounts ADD PRIMARY KEY (id);

SELECT df.define('backfill',
    ('SELECT generate_series(min(id), max(id), $input.batch) AS first FROM accounts' |=> 'batches')
    -- This UPDATE would do harm if it ran twice. A batch that meets a locked row steps back and tries later.
    ~> df.for_each('batches', 'batch',
        df.retry($$SET LOCAL lock_timeout = '1 s';
                   UPDATE accounts SET balance = balance * 100
                   WHERE id >= $batch.first AND id < $batch.first + $input.batch$$,
                 max_attempts => 20, sqlstates => '{55P03}'),
        concurrency => 2, keep_results => false)
    ~> 'VACUUM (ANALYZE) accounts'
);
