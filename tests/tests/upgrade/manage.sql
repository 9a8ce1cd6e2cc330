-- The calls that need no worker, besides those of Parked::use_as_an_application. It must run on every release.
SELECT df.setvar('word', 'x'), df.getvar('word'), df.unsetvar('word'), df.clearvars(), df.version(), df.target_database();
SELECT df.define(:name || ' child', 'SELECT 1'), df.define(:name, df.call(:name || ' child') ~> df.wait_for_signal('go')),
       df.grant_workflow(:name, 'public'), df.revoke_workflow(:name, 'public');
SELECT df.create_queue(:name, 1), df.pause_queue(:name), df.resume_queue(:name), df.drop_queue(:name);
SELECT df.schedule(:name, '@yearly', :name, 'Europe/Paris'), df.pause_schedule(:name), df.resume_schedule(:name),
       df.run_schedule(:name), df.unschedule(:name);
SELECT df.submit(:name, key => 'key');
SELECT df.pause(id), df.resume(id) FROM df.find(:name, 'key') AS id;
SELECT df.check(:name), df.test(:name, signals => '[{"name": "go"}]'), df.explain('SELECT 1');
SELECT df.status(id), df.result(id), df.explain(id), df.history(id), df.progress(id), df.instance_info(id),
       df.instance_nodes(id), df.instance_executions(id)
FROM df.runs;
SELECT df.list_instances(), df.list_instances(NULL, 5, NULL), df.search(), df.activity(), df.metrics(), outlast.health();
SELECT df.await_instance(:failed), df.fork(:failed, (SELECT max(node_id) FROM df.history(:failed))), df.retry_failed(:failed);
SELECT df.undefine(:name), df.grant_usage('guest'), net.grant_usage('guest'), net.revoke_usage('guest'), df.revoke_usage('guest');

CREATE OR REPLACE FUNCTION answered(jsonb) RETURNS void BEGIN ATOMIC END;
SELECT net.http_cancel(id), net.http_wait(id, '0'), net._http_collect_response(id), net.http_redeliver(id)
FROM net.http_request('GET', 'http://127.0.0.1/', not_before => now() + '1 h', dedup_key => :name, order_key => 'line',
                      on_response => 'answered') AS id;
SELECT net.wake(), net.worker_restart();
