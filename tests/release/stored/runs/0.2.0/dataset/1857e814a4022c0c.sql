BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('0002');
CREATE TABLE batches (
	number INTEGER NOT NULL, 
	id TEXT NOT NULL, 
	status TEXT NOT NULL, 
	model TEXT, 
	"commit" TEXT, 
	precision TEXT, 
	endpoint TEXT NOT NULL, 
	input_file_id TEXT NOT NULL, 
	output_file_id TEXT, 
	error_file_id TEXT, 
	completion_window TEXT NOT NULL, 
	metadata TEXT, 
	defaults TEXT, 
	dataset TEXT, 
	errors TEXT, 
	dataset_state TEXT, 
	tally TEXT, 
	seed BIGINT, 
	output_expires_s INTEGER, 
	file_rows BIGINT, 
	retry_after_seq BIGINT, 
	retry_through_seq BIGINT, 
	deleted BOOLEAN DEFAULT '0' NOT NULL, 
	keeper_id TEXT, 
	keeper_expires_at DOUBLE, 
	created_at DOUBLE NOT NULL, 
	expires_at DOUBLE, 
	in_progress_at DOUBLE, 
	finalizing_at DOUBLE, 
	completed_at DOUBLE, 
	failed_at DOUBLE, 
	expired_at DOUBLE, 
	cancelling_at DOUBLE, 
	cancelled_at DOUBLE, 
	first_sent_at DOUBLE, 
	last_finished_at DOUBLE, 
	turn BIGINT DEFAULT '0' NOT NULL, 
	finish_seq BIGINT DEFAULT '0' NOT NULL, 
	total BIGINT DEFAULT '0' NOT NULL, 
	completed BIGINT DEFAULT '0' NOT NULL, 
	failed BIGINT DEFAULT '0' NOT NULL, 
	cancelled BIGINT DEFAULT '0' NOT NULL, 
	prompt_tokens BIGINT DEFAULT '0' NOT NULL, 
	cached_tokens BIGINT DEFAULT '0' NOT NULL, 
	completion_tokens BIGINT DEFAULT '0' NOT NULL, recipe TEXT, recipe_state TEXT, tokenizer TEXT, kernels TEXT, arithmetic_revisions TEXT, trouble TEXT, reasoning_tokens BIGINT DEFAULT '0' NOT NULL, paused_s DOUBLE DEFAULT '0' NOT NULL, 
	PRIMARY KEY (number), 
	UNIQUE (id)
);
INSERT INTO "batches" VALUES(1,'batch_0663d1c05b23c8b95769cce770','in_progress','tiny-llama','7d47aa1c69c407a3da7515cbc3adc50e0071579d','int8','/v1/chat/completions','file-0663d1c05a51a623cd4b7eca58',NULL,NULL,'none',NULL,NULL,'{"max_tokens":6,"seed":7,"ignore_eos":true,"model":"tiny-llama","template":"Tell of {{ topic }}.","system":"Be brief."}',NULL,'{"filename":"topics.csv","sha256":"b6e68637330910e806b2b70179a0d636ea967d936fa9910f4130f56dd2792cfa","format":"csv","columns":["topic","note"],"rows":12,"requests":12,"longest_prompt_bytes":58,"invalid_rows":0,"invalid_lines":[],"has_constraints":false,"has_logprobs":false,"has_tools":false,"label_columns":[],"prefix":"","notices":[]}',NULL,7,NULL,12,NULL,NULL,0,'keeper_0663d1c0580f9d1302db8069ea',1.79860239079401731487e+09,1.79860238677699851989e+09,NULL,1.79860238682201957699e+09,NULL,NULL,NULL,NULL,NULL,NULL,1.7986023868789896965e+09,1.79860238808598375316e+09,2,4,12,4,0,0,212,64,24,NULL,NULL,'9233b5c84e3fd48f','["plain"]','[2]',NULL,0,7.2017192840576171875e-02);
CREATE TABLE cells (
	"key" TEXT NOT NULL, 
	lowest_limit INTEGER NOT NULL, 
	highest_limit INTEGER NOT NULL, 
	value TEXT NOT NULL, 
	created_at DOUBLE NOT NULL, 
	PRIMARY KEY ("key", lowest_limit, highest_limit)
);
CREATE TABLE file_chunks (
	file_id TEXT NOT NULL, 
	position INTEGER NOT NULL, 
	data BLOB NOT NULL, 
	PRIMARY KEY (file_id, position), 
	FOREIGN KEY(file_id) REFERENCES files (id)
);
INSERT INTO "file_chunks" VALUES('file-0663d1c05a51a623cd4b7eca58',0,X'746F7069632C6E6F74650A546F70696320302C6EC3A920300A546F70696320312C6EC3A920310A546F70696320322C6EC3A920320A546F70696320332C6EC3A920330A546F70696320342C6EC3A920340A546F70696320352C6EC3A920350A546F70696320362C6EC3A920360A546F70696320372C6EC3A920370A546F70696320382C6EC3A920380A546F70696320392C6EC3A920390A546F7069632031302C6EC3A92031300A546F7069632031312C6EC3A92031310A');
CREATE TABLE files (
	number INTEGER NOT NULL, 
	id TEXT NOT NULL, 
	filename TEXT NOT NULL, 
	purpose TEXT NOT NULL, 
	bytes BIGINT DEFAULT '0' NOT NULL, 
	sha256 TEXT, 
	complete BOOLEAN DEFAULT '0' NOT NULL, 
	deleted BOOLEAN DEFAULT '0' NOT NULL, 
	created_at DOUBLE NOT NULL, 
	expires_at DOUBLE, 
	PRIMARY KEY (number), 
	UNIQUE (id)
);
INSERT INTO "files" VALUES(1,'file-0663d1c05a51a623cd4b7eca58','topics.csv','batch',183,'b6e68637330910e806b2b70179a0d636ea967d936fa9910f4130f56dd2792cfa',1,0,1.79860238673998403544e+09,NULL);
CREATE TABLE idempotency_keys (
	"key" TEXT NOT NULL, 
	request_hash TEXT NOT NULL, 
	object_ids TEXT NOT NULL, 
	created_at DOUBLE NOT NULL, 
	PRIMARY KEY ("key")
);
INSERT INTO "idempotency_keys" VALUES('5803a528d96c8b443025651934a251fd9482684d02bed953f502a52a06c27387','816396075fc0e82c2007f2717989ad9f4374fcab230bf19ddf88a721e2d4103b','["file-0663d1c05a51a623cd4b7eca58"]',1.79860238674601912497e+09);
INSERT INTO "idempotency_keys" VALUES('24c6854d78d1f0096d21307870fa3068d320a0edd3cf2d7c3c3e518e7842c55d','b9eefa51e15f8ccf91e6d4dd40900928977242cd311786d5fad7bba07f8e4410','["batch_0663d1c05b23c8b95769cce770"]',1.79860238677901029587e+09);
CREATE TABLE jobs (
	number INTEGER NOT NULL, 
	id TEXT NOT NULL, 
	model TEXT NOT NULL, 
	state TEXT NOT NULL, 
	seed BIGINT NOT NULL, 
	attempt BIGINT DEFAULT '0' NOT NULL, 
	crashes BIGINT DEFAULT '0' NOT NULL, 
	rescued BOOLEAN DEFAULT '0' NOT NULL, 
	cancel_requested BOOLEAN DEFAULT '0' NOT NULL, 
	queue TEXT, 
	message_id TEXT, 
	worker_id TEXT, 
	"commit" TEXT, 
	precision TEXT, 
	kernel TEXT, 
	created_at DOUBLE NOT NULL, 
	sent_at DOUBLE, 
	started_at DOUBLE, 
	finished_at DOUBLE, 
	batch_id TEXT, 
	row_index BIGINT, 
	finish_seq BIGINT, 
	verdict TEXT, 
	error_code TEXT, 
	custom_id TEXT, 
	fields TEXT, 
	request TEXT NOT NULL, 
	outcome TEXT, 
	timings TEXT, 
	error TEXT, bound_queue TEXT, brief_outcome TEXT, arithmetic_revision INTEGER, 
	PRIMARY KEY (number), 
	CONSTRAINT ended_has_time CHECK ((state IN ('pending', 'sent', 'running')) = (finished_at IS NULL)), 
	CONSTRAINT completed_has_outcome CHECK (state <> 'completed' OR outcome IS NOT NULL), 
	CONSTRAINT failed_has_error CHECK (state <> 'failed' OR error IS NOT NULL), 
	CONSTRAINT running_has_worker CHECK (state <> 'running' OR worker_id IS NOT NULL), 
	CONSTRAINT known_state CHECK (state IN ('pending', 'sent', 'running', 'completed', 'failed', 'cancelled')), 
	FOREIGN KEY(batch_id) REFERENCES batches (id), 
	UNIQUE (id)
);
INSERT INTO "jobs" VALUES(1,'job_0663d1c05c486e6a0bdad43ed3','tiny-llama','completed',798501193847942,1,0,0,0,'promptmill.bulk.4ff69fd87a84d75e','0663d1c05cc60c905d431127e9','worker_0663d1c052efc9921cb8f5825d','7d47aa1c69c407a3da7515cbc3adc50e0071579d','int8','plain',1.79860238685698223121e+09,1.79860238688498449326e+09,1.79860238695100688936e+09,1.79860238801098918908e+09,'batch_0663d1c05b23c8b95769cce770',0,1,NULL,NULL,'"line-2-1"','{"topic":"Topic 0","note":"n\u00e9 0"}','{"max_tokens":6,"seed":798501193847942,"ignore_eos":true,"messages":[{"role":"system","content":"Be brief."},{"role":"user","content":"Tell of Topic 0."}]}','{"choices":[{"text":"\ufffds\u001eD \"\ufffd","token_ids":[139,85,221,38,267,187],"finish_reason":"length","logprobs":null,"closed_early":false,"reasoning":null,"label_logprobs":null,"label_mass":null,"tool_calls":null}],"usage":{"prompt_tokens":53,"completion_tokens":6,"reasoning_tokens":0,"cached_tokens":0,"truncated_tokens":0,"draft_tokens_proposed":0,"draft_tokens_accepted":0},"prompt_text":null,"prompt_logprobs":null,"prompt_token_ids":null}','{"queue_s":0.205994,"prefill_s":0.008575,"first_token_s":0.214569,"decode_s":0.515118,"total_s":0.729686,"tokens_per_s":9.706521}',NULL,NULL,NULL,2);
INSERT INTO "jobs" VALUES(2,'job_0663d1c05c48a748814573d1ba','tiny-llama','completed',711723243675278,1,0,0,0,'promptmill.bulk.4ff69fd87a84d75e','0663d1c05cc60c905d431127e9','worker_0663d1c052efc9921cb8f5825d','7d47aa1c69c407a3da7515cbc3adc50e0071579d','int8','plain',1.79860238685698223121e+09,1.79860238688498449326e+09,1.79860238695100688936e+09,1.79860238801098918908e+09,'batch_0663d1c05b23c8b95769cce770',1,2,NULL,NULL,'"line-3-1"','{"topic":"Topic 1","note":"n\u00e9 1"}','{"max_tokens":6,"seed":711723243675278,"ignore_eos":true,"messages":[{"role":"system","content":"Be brief."},{"role":"user","content":"Tell of Topic 1."}]}','{"choices":[{"text":"\ufffd5\ufffd\ufffd\u001fX","token_ids":[253,23,124,189,222,58],"finish_reason":"length","logprobs":null,"closed_early":false,"reasoning":null,"label_logprobs":null,"label_mass":null,"tool_calls":null}],"usage":{"prompt_tokens":53,"completion_tokens":6,"reasoning_tokens":0,"cached_tokens":32,"truncated_tokens":0,"draft_tokens_proposed":0,"draft_tokens_accepted":0},"prompt_text":null,"prompt_logprobs":null,"prompt_token_ids":null}','{"queue_s":0.206056,"prefill_s":0.013159,"first_token_s":0.219215,"decode_s":0.510569,"total_s":0.729785,"tokens_per_s":9.792993}',NULL,NULL,NULL,2);
INSERT INTO "jobs" VALUES(3,'job_0663d1c05c48b4db44684ff5ae','tiny-llama','running',589399355074309,1,0,0,0,'promptmill.bulk.4ff69fd87a84d75e','0663d1c05cc60c905d431127e9','worker_0663d1c052efc9921cb8f5825d','7d47aa1c69c407a3da7515cbc3adc50e0071579d','int8','plain',1.79860238685698223121e+09,1.79860238688498449326e+09,1.79860238695100688936e+09,NULL,'batch_0663d1c05b23c8b95769cce770',2,NULL,NULL,NULL,'"line-4-1"','{"topic":"Topic 2","note":"n\u00e9 2"}','{"max_tokens":6,"seed":589399355074309,"ignore_eos":true,"messages":[{"role":"system","content":"Be brief."},{"role":"user","content":"Tell of Topic 2."}]}',NULL,NULL,NULL,NULL,NULL,2);
INSERT INTO "jobs" VALUES(4,'job_0663d1c05c48c1680941cb9cb0','tiny-llama','running',4281893935955,1,0,0,0,'promptmill.bulk.4ff69fd87a84d75e','0663d1c05cc60c905d431127e9','worker_0663d1c052efc9921cb8f5825d','7d47aa1c69c407a3da7515cbc3adc50e0071579d','int8','plain',1.79860238685698223121e+09,1.79860238688498449326e+09,1.79860238695100688936e+09,NULL,'batch_0663d1c05b23c8b95769cce770',3,NULL,NULL,NULL,'"line-5-1"','{"topic":"Topic 3","note":"n\u00e9 3"}','{"max_tokens":6,"seed":4281893935955,"ignore_eos":true,"messages":[{"role":"system","content":"Be brief."},{"role":"user","content":"Tell of Topic 3."}]}',NULL,NULL,NULL,NULL,NULL,2);
INSERT INTO "jobs" VALUES(5,'job_0663d1c05c48ccb2cdd9b2b1fa','tiny-llama','running',500285960575312,1,0,0,0,'promptmill.bulk.4ff69fd87a84d75e','0663d1c05cc60c905d431127e9','worker_0663d1c052efc9921cb8f5825d','7d47aa1c69c407a3da7515cbc3adc50e0071579d','int8','plain',1.79860238685698223121e+09,1.79860238688498449326e+09,1.79860238695100688936e+09,NULL,'batch_0663d1c05b23c8b95769cce770',4,NULL,NULL,NULL,'"line-6-1"','{"topic":"Topic 4","note":"n\u00e9 4"}','{"max_tokens":6,"seed":500285960575312,"ignore_eos":true,"messages":[{"role":"system","content":"Be brief."},{"role":"user","content":"Tell of Topic 4."}]}',NULL,NULL,NULL,NULL,NULL,2);
INSERT INTO "jobs" VALUES(6,'job_0663d1c05c48d50d18cd22ea75','tiny-llama','running',285405222070552,1,0,0,0,'promptmill.bulk.4ff69fd87a84d75e','0663d1c05cc60c905d431127e9','worker_0663d1c052efc9921cb8f5825d','7d47aa1c69c407a3da7515cbc3adc50e0071579d','int8','plain',1.79860238685698223121e+09,1.79860238688498449326e+09,1.79860238695100688936e+09,NULL,'batch_0663d1c05b23c8b95769cce770',5,NULL,NULL,NULL,'"line-7-1"','{"topic":"Topic 5","note":"n\u00e9 5"}','{"max_tokens":6,"seed":285405222070552,"ignore_eos":true,"messages":[{"role":"system","content":"Be brief."},{"role":"user","content":"Tell of Topic 5."}]}',NULL,NULL,NULL,NULL,NULL,2);
INSERT INTO "jobs" VALUES(7,'job_0663d1c05c48ddb4bcd217962d','tiny-llama','running',106654679680147,1,0,0,0,'promptmill.bulk.4ff69fd87a84d75e','0663d1c05cc60c905d431127e9','worker_0663d1c052efc9921cb8f5825d','7d47aa1c69c407a3da7515cbc3adc50e0071579d','int8','plain',1.79860238685698223121e+09,1.79860238688498449326e+09,1.79860238695100688936e+09,NULL,'batch_0663d1c05b23c8b95769cce770',6,NULL,NULL,NULL,'"line-8-1"','{"topic":"Topic 6","note":"n\u00e9 6"}','{"max_tokens":6,"seed":106654679680147,"ignore_eos":true,"messages":[{"role":"system","content":"Be brief."},{"role":"user","content":"Tell of Topic 6."}]}',NULL,NULL,NULL,NULL,NULL,2);
INSERT INTO "jobs" VALUES(8,'job_0663d1c05c48e8cb97c7e03656','tiny-llama','running',774401610805931,1,0,0,0,'promptmill.bulk.4ff69fd87a84d75e','0663d1c05cc60c905d431127e9','worker_0663d1c052efc9921cb8f5825d','7d47aa1c69c407a3da7515cbc3adc50e0071579d','int8','plain',1.79860238685698223121e+09,1.79860238688498449326e+09,1.79860238695100688936e+09,NULL,'batch_0663d1c05b23c8b95769cce770',7,NULL,NULL,NULL,'"line-9-1"','{"topic":"Topic 7","note":"n\u00e9 7"}','{"max_tokens":6,"seed":774401610805931,"ignore_eos":true,"messages":[{"role":"system","content":"Be brief."},{"role":"user","content":"Tell of Topic 7."}]}',NULL,NULL,NULL,NULL,NULL,2);
INSERT INTO "jobs" VALUES(9,'job_0663d1c05c48f18777539c7ba1','tiny-llama','completed',660820865209571,1,0,0,0,'promptmill.bulk.4ff69fd87a84d75e','0663d1c05ccc327027ece28ecc','worker_0663d1c05629fb857bd1d507d5','7d47aa1c69c407a3da7515cbc3adc50e0071579d','int8','plain',1.79860238685698223121e+09,1.79860238688498449326e+09,1.79860238702700734139e+09,1.79860238808698940271e+09,'batch_0663d1c05b23c8b95769cce770',8,3,NULL,NULL,'"line-10-1"','{"topic":"Topic 8","note":"n\u00e9 8"}','{"max_tokens":6,"seed":660820865209571,"ignore_eos":true,"messages":[{"role":"system","content":"Be brief."},{"role":"user","content":"Tell of Topic 8."}]}','{"choices":[{"text":"\u971f\ufffd\u0016\",","token_ids":[168,253,256,117,213,266],"finish_reason":"length","logprobs":null,"closed_early":false,"reasoning":null,"label_logprobs":null,"label_mass":null,"tool_calls":null}],"usage":{"prompt_tokens":53,"completion_tokens":6,"reasoning_tokens":0,"cached_tokens":0,"truncated_tokens":0,"draft_tokens_proposed":0,"draft_tokens_accepted":0},"prompt_text":null,"prompt_logprobs":null,"prompt_token_ids":null}','{"queue_s":0.300816,"prefill_s":0.00208,"first_token_s":0.302895,"decode_s":0.508986,"total_s":0.811881,"tokens_per_s":9.823454}',NULL,NULL,NULL,2);
INSERT INTO "jobs" VALUES(10,'job_0663d1c05c48f9b02fff33ac22','tiny-llama','completed',813333808082467,1,0,0,0,'promptmill.bulk.4ff69fd87a84d75e','0663d1c05ccc327027ece28ecc','worker_0663d1c05629fb857bd1d507d5','7d47aa1c69c407a3da7515cbc3adc50e0071579d','int8','plain',1.79860238685698223121e+09,1.79860238688498449326e+09,1.79860238702700734139e+09,1.79860238808698940271e+09,'batch_0663d1c05b23c8b95769cce770',9,4,NULL,NULL,'"line-11-1"','{"topic":"Topic 9","note":"n\u00e9 9"}','{"max_tokens":6,"seed":813333808082467,"ignore_eos":true,"messages":[{"role":"system","content":"Be brief."},{"role":"user","content":"Tell of Topic 9."}]}','{"choices":[{"text":" f\ufffd\u0012\ufffd","token_ids":[223,72,256,209,251,148],"finish_reason":"length","logprobs":null,"closed_early":false,"reasoning":null,"label_logprobs":null,"label_mass":null,"tool_calls":null}],"usage":{"prompt_tokens":53,"completion_tokens":6,"reasoning_tokens":0,"cached_tokens":32,"truncated_tokens":0,"draft_tokens_proposed":0,"draft_tokens_accepted":0},"prompt_text":null,"prompt_logprobs":null,"prompt_token_ids":null}','{"queue_s":0.300678,"prefill_s":0.002318,"first_token_s":0.302996,"decode_s":0.508779,"total_s":0.811776,"tokens_per_s":9.827441}',NULL,NULL,NULL,2);
INSERT INTO "jobs" VALUES(11,'job_0663d1c05c49013e433564613e','tiny-llama','running',365281346424163,1,0,0,0,'promptmill.bulk.4ff69fd87a84d75e','0663d1c05ccc327027ece28ecc','worker_0663d1c05629fb857bd1d507d5','7d47aa1c69c407a3da7515cbc3adc50e0071579d','int8','plain',1.79860238685698223121e+09,1.79860238688498449326e+09,1.79860238702700734139e+09,NULL,'batch_0663d1c05b23c8b95769cce770',10,NULL,NULL,NULL,'"line-12-1"','{"topic":"Topic 10","note":"n\u00e9 10"}','{"max_tokens":6,"seed":365281346424163,"ignore_eos":true,"messages":[{"role":"system","content":"Be brief."},{"role":"user","content":"Tell of Topic 10."}]}',NULL,NULL,NULL,NULL,NULL,2);
INSERT INTO "jobs" VALUES(12,'job_0663d1c05c49090bf63cbd3a7e','tiny-llama','running',292448019633525,1,0,0,0,'promptmill.bulk.4ff69fd87a84d75e','0663d1c05ccc327027ece28ecc','worker_0663d1c05629fb857bd1d507d5','7d47aa1c69c407a3da7515cbc3adc50e0071579d','int8','plain',1.79860238685698223121e+09,1.79860238688498449326e+09,1.79860238702700734139e+09,NULL,'batch_0663d1c05b23c8b95769cce770',11,NULL,NULL,NULL,'"line-13-1"','{"topic":"Topic 11","note":"n\u00e9 11"}','{"max_tokens":6,"seed":292448019633525,"ignore_eos":true,"messages":[{"role":"system","content":"Be brief."},{"role":"user","content":"Tell of Topic 11."}]}',NULL,NULL,NULL,NULL,NULL,2);
CREATE TABLE models (
	name TEXT NOT NULL, 
	context_tokens INTEGER NOT NULL, 
	created_at DOUBLE NOT NULL, 
	PRIMARY KEY (name)
);
INSERT INTO "models" VALUES('tiny-llama',2048,1.79860238638500714303e+09);
CREATE TABLE recipe_rows (
	batch_id TEXT NOT NULL, 
	position BIGINT NOT NULL, 
	is_rejected BOOLEAN NOT NULL, 
	input_row BIGINT, 
	line TEXT NOT NULL, 
	first_step INTEGER NOT NULL, 
	stop_step INTEGER NOT NULL, 
	unwritten TEXT, 
	PRIMARY KEY (batch_id, position), 
	FOREIGN KEY(batch_id) REFERENCES batches (id)
);
CREATE TABLE tokenizers (
	queue TEXT NOT NULL, 
	text TEXT, 
	PRIMARY KEY (queue)
);
CREATE TABLE totals (
	name TEXT NOT NULL, 
	value DOUBLE NOT NULL, 
	PRIMARY KEY (name)
);
INSERT INTO "totals" VALUES('queue_s:0.25',2.0);
INSERT INTO "totals" VALUES('queue_s:sum',1.013544);
INSERT INTO "totals" VALUES('first_token_s:0.25',2.0);
INSERT INTO "totals" VALUES('first_token_s:sum',1.039675);
INSERT INTO "totals" VALUES('total_s:1',4.0);
INSERT INTO "totals" VALUES('total_s:sum',3.08312800000000031275e+00);
INSERT INTO "totals" VALUES('completed',4.0);
INSERT INTO "totals" VALUES('prompt_tokens',212.0);
INSERT INTO "totals" VALUES('cached_tokens',64.0);
INSERT INTO "totals" VALUES('completion_tokens',24.0);
INSERT INTO "totals" VALUES('queue_s:0.5',2.0);
INSERT INTO "totals" VALUES('first_token_s:0.5',2.0);
CREATE TABLE workers (
	id TEXT NOT NULL, 
	hostname TEXT NOT NULL, 
	pid INTEGER NOT NULL, 
	cpus TEXT NOT NULL, 
	model TEXT NOT NULL, 
	"commit" TEXT NOT NULL, 
	precision TEXT NOT NULL, 
	kernel TEXT NOT NULL, 
	threads INTEGER NOT NULL, 
	context_tokens INTEGER NOT NULL, 
	max_batch INTEGER NOT NULL, 
	notices TEXT NOT NULL, 
	load TEXT NOT NULL, 
	started_at DOUBLE NOT NULL, 
	lease_expires_at DOUBLE NOT NULL, 
	missed_at DOUBLE, 
	lone_job_id TEXT, arithmetic_revision INTEGER DEFAULT '1' NOT NULL, tokenizer TEXT DEFAULT 'unknown' NOT NULL, can_think BOOLEAN DEFAULT '0' NOT NULL, thinks_by_default BOOLEAN DEFAULT '0' NOT NULL, trouble TEXT, 
	PRIMARY KEY (id)
);
INSERT INTO "workers" VALUES('worker_0663d1c052efc9921cb8f5825d','host',8742,'[0]','tiny-llama','7d47aa1c69c407a3da7515cbc3adc50e0071579d','int8','plain',1,2048,2,'["The plain C++ kernels are running, which are several times slower than AVX2 or NEON."]','{"running":2,"waiting":6,"kv_pages_used":6,"kv_pages_total":58254,"generated_tokens":10,"prefilled_tokens":74,"preemptions":0,"steps":5,"tokens_per_s":8.1}',1.79860238637901258471e+09,1.79860239048000955584e+09,NULL,NULL,2,'9233b5c84e3fd48f',0,0,NULL);
INSERT INTO "workers" VALUES('worker_0663d1c05629fb857bd1d507d5','host',8746,'[1]','tiny-llama','7d47aa1c69c407a3da7515cbc3adc50e0071579d','int8','plain',1,2048,2,'["The plain C++ kernels are running, which are several times slower than AVX2 or NEON."]','{"running":2,"waiting":2,"kv_pages_used":6,"kv_pages_total":58254,"generated_tokens":10,"prefilled_tokens":74,"preemptions":0,"steps":5,"tokens_per_s":9.1}',1.79860238669898653035e+09,1.79860239057101702693e+09,NULL,NULL,2,'9233b5c84e3fd48f',0,0,NULL);
CREATE INDEX batches_by_status ON batches (status);
CREATE INDEX ix_idempotency_keys_created_at ON idempotency_keys (created_at);
CREATE INDEX jobs_by_end_state ON jobs (batch_id, state, finish_seq) WHERE finish_seq IS NOT NULL;
CREATE INDEX jobs_by_error ON jobs (batch_id, error_code, finish_seq) WHERE error_code IS NOT NULL;
CREATE UNIQUE INDEX jobs_by_finish ON jobs (batch_id, finish_seq) WHERE finish_seq IS NOT NULL;
CREATE UNIQUE INDEX jobs_by_row ON jobs (batch_id, row_index) WHERE batch_id IS NOT NULL;
CREATE INDEX jobs_by_verdict ON jobs (batch_id, verdict, finish_seq) WHERE verdict IS NOT NULL;
CREATE INDEX jobs_pending ON jobs (batch_id, row_index) WHERE state = 'pending';
CREATE INDEX jobs_rescued ON jobs (number) WHERE rescued AND finished_at IS NULL;
CREATE INDEX jobs_running ON jobs (worker_id) WHERE state = 'running';
CREATE INDEX jobs_sent ON jobs (sent_at) WHERE state = 'sent';
CREATE INDEX jobs_single ON jobs (number) WHERE batch_id IS NULL;
CREATE INDEX jobs_single_by_end ON jobs (finished_at) WHERE batch_id IS NULL;
CREATE INDEX ix_cells_created_at ON cells (created_at);
COMMIT;
