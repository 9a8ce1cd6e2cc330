ALTER TABLE outlast.queue_notice ADD queue text COLLATE "C" NOT NULL DEFAULT '';
CREATE INDEX queue_notice_queue ON outlast.queue_notice (stamp, queue, due_at, instance);
COMMENT ON INDEX outlast.queue_notice_queue IS 'The unread notices of each queue.';
