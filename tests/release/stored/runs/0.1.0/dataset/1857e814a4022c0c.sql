BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('0001');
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
	completion_tokens BIGINT DEFAULT '0' NOT NULL, 
	PRIMARY KEY (number), 
	UNIQUE (id)
);
INSERT INTO "batches" VALUES(1,'batch_06638591071e95ad4176687d97','in_progress','tiny-llama','7d47aa1c69c407a3da7515cbc3adc50e0071579d','int8','/v1/chat/completions','file-066385910674dedba22440ddc3',NULL,NULL,'none',NULL,NULL,'{"max_tokens":6,"seed":7,"ignore_eos":true,"model":"tiny-llama","template":"Tell of {{ topic }}.","system":"Be brief."}',NULL,'{"filename":"topics.csv","sha256":"b6e68637330910e806b2b70179a0d636ea967d936fa9910f4130f56dd2792cfa","format":"csv","columns":["topic","note"],"rows":12,"requests":12,"longest_prompt_bytes":58,"invalid_rows":0,"invalid_lines":[],"has_constraints":false,"has_logprobs":false,"prefix":"","notices":[]}',NULL,7,NULL,12,NULL,NULL,0,'keeper_0663859105fe40b56ecaef9279',1.79827517924000263209e+09,1.79827517522700738904e+09,NULL,1.79827517527098202712e+09,NULL,NULL,NULL,NULL,NULL,NULL,1.79827517531201982493e+09,1.79827517638700914385e+09,2,4,12,4,0,0,212,64,24);
CREATE TABLE file_chunks (
	file_id TEXT NOT NULL, 
	position INTEGER NOT NULL, 
	data BLOB NOT NULL, 
	PRIMARY KEY (file_id, position), 
	FOREIGN KEY(file_id) REFERENCES files (id)
);
INSERT INTO "file_chunks" VALUES('file-066385910674dedba22440ddc3',0,X'746F7069632C6E6F74650A546F70696320302C6EC3A920300A546F70696320312C6EC3A920310A546F70696320322C6EC3A920320A546F70696320332C6EC3A920330A546F70696320342C6EC3A920340A546F70696320352C6EC3A920350A546F70696320362C6EC3A920360A546F70696320372C6EC3A920370A546F70696320382C6EC3A920380A546F70696320392C6EC3A920390A546F7069632031302C6EC3A92031300A546F7069632031312C6EC3A92031310A');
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
INSERT INTO "files" VALUES(1,'file-066385910674dedba22440ddc3','topics.csv','batch',183,'b6e68637330910e806b2b70179a0d636ea967d936fa9910f4130f56dd2792cfa',1,0,1.79827517520198225972e+09,NULL);
CREATE TABLE idempotency_keys (
	"key" TEXT NOT NULL, 
	request_hash TEXT NOT NULL, 
	object_ids TEXT NOT NULL, 
	created_at DOUBLE NOT NULL, 
	PRIMARY KEY ("key")
);
INSERT INTO "idempotency_keys" VALUES('5803a528d96c8b443025651934a251fd9482684d02bed953f502a52a06c27387','816396075fc0e82c2007f2717989ad9f4374fcab230bf19ddf88a721e2d4103b','["file-066385910674dedba22440ddc3"]',1.79827517520399379723e+09);
INSERT INTO "idempotency_keys" VALUES('3e1123eb7826c33c23b8e45241352f4ba9df378f077f394858c10c329ea2dba4','181051ad408a5a71293090953a886876475d86de89ba151b3556b65d3b5d1e69','["batch_06638591071e95ad4176687d97"]',1.79827517522901892659e+09);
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
	error TEXT, 
	PRIMARY KEY (number), 
	CONSTRAINT ended_has_time CHECK ((state IN ('pending', 'sent', 'running')) = (finished_at IS NULL)), 
	CONSTRAINT completed_has_outcome CHECK (state <> 'completed' OR outcome IS NOT NULL), 
	CONSTRAINT failed_has_error CHECK (state <> 'failed' OR error IS NOT NULL), 
	CONSTRAINT running_has_worker CHECK (state <> 'running' OR worker_id IS NOT NULL), 
	CONSTRAINT known_state CHECK (state IN ('pending', 'sent', 'running', 'completed', 'failed', 'cancelled')), 
	FOREIGN KEY(batch_id) REFERENCES batches (id), 
	UNIQUE (id)
);
INSERT INTO "jobs" VALUES(1,'job_066385910815a3b017e7a3482a','tiny-llama','completed',798501193847942,1,0,0,0,'promptmill.bulk.2703f39f748f0a18','06638591086e66563a8c7fbd85','worker_06638590fe97ff27fa79f6c8b8','7d47aa1c69c407a3da7515cbc3adc50e0071579d','int8','plain',1.79827517529198384286e+09,1.79827517531399130824e+09,1.79827517536299514777e+09,1.7982751763790025711e+09,'batch_06638591071e95ad4176687d97',0,1,NULL,NULL,'"line-2-1"','{"topic":"Topic 0","note":"n\u00e9 0"}','{"max_tokens":6,"seed":798501193847942,"ignore_eos":true,"messages":[{"role":"system","content":"Be brief."},{"role":"user","content":"Tell of Topic 0."}]}','{"choices":[{"text":"\ufffdp\u0013M \"\ufffd","token_ids":[139,82,210,47,267,189],"finish_reason":"length","logprobs":null,"closed_early":false}],"usage":{"prompt_tokens":53,"completion_tokens":6,"cached_tokens":0,"truncated_tokens":0,"draft_tokens_proposed":0,"draft_tokens_accepted":0},"prompt_text":null,"prompt_logprobs":null,"starts_in_reasoning":false}','{"queue_s":0.17336,"prefill_s":0.001674,"first_token_s":0.175034,"decode_s":0.505376,"total_s":0.680409,"tokens_per_s":9.893627}',NULL);
INSERT INTO "jobs" VALUES(2,'job_066385910815e0551384e3de49','tiny-llama','completed',711723243675278,1,0,0,0,'promptmill.bulk.2703f39f748f0a18','06638591086e66563a8c7fbd85','worker_06638590fe97ff27fa79f6c8b8','7d47aa1c69c407a3da7515cbc3adc50e0071579d','int8','plain',1.79827517529198384286e+09,1.79827517531399130824e+09,1.79827517536299514777e+09,1.7982751763790025711e+09,'batch_06638591071e95ad4176687d97',1,2,NULL,NULL,'"line-3-1"','{"topic":"Topic 1","note":"n\u00e9 1"}','{"max_tokens":6,"seed":711723243675278,"ignore_eos":true,"messages":[{"role":"system","content":"Be brief."},{"role":"user","content":"Tell of Topic 1."}]}','{"choices":[{"text":"\ufffd4]\ufffd\u001fX","token_ids":[253,22,63,184,222,58],"finish_reason":"length","logprobs":null,"closed_early":false}],"usage":{"prompt_tokens":53,"completion_tokens":6,"cached_tokens":32,"truncated_tokens":0,"draft_tokens_proposed":0,"draft_tokens_accepted":0},"prompt_text":null,"prompt_logprobs":null,"starts_in_reasoning":false}','{"queue_s":0.275837,"prefill_s":0.000964,"first_token_s":0.276801,"decode_s":0.505044,"total_s":0.781845,"tokens_per_s":9.900118}',NULL);
INSERT INTO "jobs" VALUES(3,'job_066385910815ec8fd0a6b3d8a6','tiny-llama','running',589399355074309,1,0,0,0,'promptmill.bulk.2703f39f748f0a18','06638591086e66563a8c7fbd85','worker_06638590fe97ff27fa79f6c8b8','7d47aa1c69c407a3da7515cbc3adc50e0071579d','int8','plain',1.79827517529198384286e+09,1.79827517531399130824e+09,1.79827517536299514777e+09,NULL,'batch_06638591071e95ad4176687d97',2,NULL,NULL,NULL,'"line-4-1"','{"topic":"Topic 2","note":"n\u00e9 2"}','{"max_tokens":6,"seed":589399355074309,"ignore_eos":true,"messages":[{"role":"system","content":"Be brief."},{"role":"user","content":"Tell of Topic 2."}]}',NULL,NULL,NULL);
INSERT INTO "jobs" VALUES(4,'job_066385910815f933472003ee21','tiny-llama','running',4281893935955,1,0,0,0,'promptmill.bulk.2703f39f748f0a18','06638591086e66563a8c7fbd85','worker_06638590fe97ff27fa79f6c8b8','7d47aa1c69c407a3da7515cbc3adc50e0071579d','int8','plain',1.79827517529198384286e+09,1.79827517531399130824e+09,1.79827517536299514777e+09,NULL,'batch_06638591071e95ad4176687d97',3,NULL,NULL,NULL,'"line-5-1"','{"topic":"Topic 3","note":"n\u00e9 3"}','{"max_tokens":6,"seed":4281893935955,"ignore_eos":true,"messages":[{"role":"system","content":"Be brief."},{"role":"user","content":"Tell of Topic 3."}]}',NULL,NULL,NULL);
INSERT INTO "jobs" VALUES(5,'job_06638591081604b600cbd765d2','tiny-llama','running',500285960575312,1,0,0,0,'promptmill.bulk.2703f39f748f0a18','06638591086e66563a8c7fbd85','worker_06638590fe97ff27fa79f6c8b8','7d47aa1c69c407a3da7515cbc3adc50e0071579d','int8','plain',1.79827517529198384286e+09,1.79827517531399130824e+09,1.79827517536299514777e+09,NULL,'batch_06638591071e95ad4176687d97',4,NULL,NULL,NULL,'"line-6-1"','{"topic":"Topic 4","note":"n\u00e9 4"}','{"max_tokens":6,"seed":500285960575312,"ignore_eos":true,"messages":[{"role":"system","content":"Be brief."},{"role":"user","content":"Tell of Topic 4."}]}',NULL,NULL,NULL);
INSERT INTO "jobs" VALUES(6,'job_0663859108160ec62518e1ff5d','tiny-llama','running',285405222070552,1,0,0,0,'promptmill.bulk.2703f39f748f0a18','06638591086e66563a8c7fbd85','worker_06638590fe97ff27fa79f6c8b8','7d47aa1c69c407a3da7515cbc3adc50e0071579d','int8','plain',1.79827517529198384286e+09,1.79827517531399130824e+09,1.79827517536299514777e+09,NULL,'batch_06638591071e95ad4176687d97',5,NULL,NULL,NULL,'"line-7-1"','{"topic":"Topic 5","note":"n\u00e9 5"}','{"max_tokens":6,"seed":285405222070552,"ignore_eos":true,"messages":[{"role":"system","content":"Be brief."},{"role":"user","content":"Tell of Topic 5."}]}',NULL,NULL,NULL);
INSERT INTO "jobs" VALUES(7,'job_06638591081617bed267972e76','tiny-llama','running',106654679680147,1,0,0,0,'promptmill.bulk.2703f39f748f0a18','06638591086e66563a8c7fbd85','worker_06638590fe97ff27fa79f6c8b8','7d47aa1c69c407a3da7515cbc3adc50e0071579d','int8','plain',1.79827517529198384286e+09,1.79827517531399130824e+09,1.79827517536299514777e+09,NULL,'batch_06638591071e95ad4176687d97',6,NULL,NULL,NULL,'"line-8-1"','{"topic":"Topic 6","note":"n\u00e9 6"}','{"max_tokens":6,"seed":106654679680147,"ignore_eos":true,"messages":[{"role":"system","content":"Be brief."},{"role":"user","content":"Tell of Topic 6."}]}',NULL,NULL,NULL);
INSERT INTO "jobs" VALUES(8,'job_0663859108163195c2b6997dae','tiny-llama','running',774401610805931,1,0,0,0,'promptmill.bulk.2703f39f748f0a18','06638591086e66563a8c7fbd85','worker_06638590fe97ff27fa79f6c8b8','7d47aa1c69c407a3da7515cbc3adc50e0071579d','int8','plain',1.79827517529198384286e+09,1.79827517531399130824e+09,1.79827517536299514777e+09,NULL,'batch_06638591071e95ad4176687d97',7,NULL,NULL,NULL,'"line-9-1"','{"topic":"Topic 7","note":"n\u00e9 7"}','{"max_tokens":6,"seed":774401610805931,"ignore_eos":true,"messages":[{"role":"system","content":"Be brief."},{"role":"user","content":"Tell of Topic 7."}]}',NULL,NULL,NULL);
INSERT INTO "jobs" VALUES(9,'job_0663859108163b09f6f6854242','tiny-llama','completed',660820865209571,1,0,0,0,'promptmill.bulk.2703f39f748f0a18','06638591087692a946ff8f1c44','worker_0663859105d754127427aa2d93','7d47aa1c69c407a3da7515cbc3adc50e0071579d','int8','plain',1.79827517529198384286e+09,1.79827517531499719623e+09,1.7982751753759906292e+09,1.79827517638801479341e+09,'batch_06638591071e95ad4176687d97',8,3,NULL,NULL,'"line-10-1"','{"topic":"Topic 8","note":"n\u00e9 8"}','{"max_tokens":6,"seed":660820865209571,"ignore_eos":true,"messages":[{"role":"system","content":"Be brief."},{"role":"user","content":"Tell of Topic 8."}]}','{"choices":[{"text":"\u971f\ufffd\u0015\",","token_ids":[168,253,256,117,212,266],"finish_reason":"length","logprobs":null,"closed_early":false}],"usage":{"prompt_tokens":53,"completion_tokens":6,"cached_tokens":0,"truncated_tokens":0,"draft_tokens_proposed":0,"draft_tokens_accepted":0},"prompt_text":null,"prompt_logprobs":null,"starts_in_reasoning":false}','{"queue_s":0.185981,"prefill_s":0.001199,"first_token_s":0.18718,"decode_s":0.505032,"total_s":0.692212,"tokens_per_s":9.900363}',NULL);
INSERT INTO "jobs" VALUES(10,'job_066385910816455404566ec078','tiny-llama','completed',813333808082467,1,0,0,0,'promptmill.bulk.2703f39f748f0a18','06638591087692a946ff8f1c44','worker_0663859105d754127427aa2d93','7d47aa1c69c407a3da7515cbc3adc50e0071579d','int8','plain',1.79827517529198384286e+09,1.79827517531499719623e+09,1.7982751753759906292e+09,1.79827517638898038863e+09,'batch_06638591071e95ad4176687d97',9,4,NULL,NULL,'"line-11-1"','{"topic":"Topic 9","note":"n\u00e9 9"}','{"max_tokens":6,"seed":813333808082467,"ignore_eos":true,"messages":[{"role":"system","content":"Be brief."},{"role":"user","content":"Tell of Topic 9."}]}','{"choices":[{"text":" f\ufffd\u0012\ufffd","token_ids":[223,72,256,209,251,148],"finish_reason":"length","logprobs":null,"closed_early":false}],"usage":{"prompt_tokens":53,"completion_tokens":6,"cached_tokens":32,"truncated_tokens":0,"draft_tokens_proposed":0,"draft_tokens_accepted":0},"prompt_text":null,"prompt_logprobs":null,"starts_in_reasoning":false}','{"queue_s":0.287892,"prefill_s":0.000757,"first_token_s":0.288649,"decode_s":0.505028,"total_s":0.793677,"tokens_per_s":9.900442}',NULL);
INSERT INTO "jobs" VALUES(11,'job_0663859108164fa530ba5ab09b','tiny-llama','running',365281346424163,1,0,0,0,'promptmill.bulk.2703f39f748f0a18','06638591087692a946ff8f1c44','worker_0663859105d754127427aa2d93','7d47aa1c69c407a3da7515cbc3adc50e0071579d','int8','plain',1.79827517529198384286e+09,1.79827517531499719623e+09,1.7982751753759906292e+09,NULL,'batch_06638591071e95ad4176687d97',10,NULL,NULL,NULL,'"line-12-1"','{"topic":"Topic 10","note":"n\u00e9 10"}','{"max_tokens":6,"seed":365281346424163,"ignore_eos":true,"messages":[{"role":"system","content":"Be brief."},{"role":"user","content":"Tell of Topic 10."}]}',NULL,NULL,NULL);
INSERT INTO "jobs" VALUES(12,'job_0663859108165805688c3ddfcd','tiny-llama','running',292448019633525,1,0,0,0,'promptmill.bulk.2703f39f748f0a18','06638591087692a946ff8f1c44','worker_0663859105d754127427aa2d93','7d47aa1c69c407a3da7515cbc3adc50e0071579d','int8','plain',1.79827517529198384286e+09,1.79827517531499719623e+09,1.7982751753759906292e+09,NULL,'batch_06638591071e95ad4176687d97',11,NULL,NULL,NULL,'"line-13-1"','{"topic":"Topic 11","note":"n\u00e9 11"}','{"max_tokens":6,"seed":292448019633525,"ignore_eos":true,"messages":[{"role":"system","content":"Be brief."},{"role":"user","content":"Tell of Topic 11."}]}',NULL,NULL,NULL);
CREATE TABLE models (
	name TEXT NOT NULL, 
	context_tokens INTEGER NOT NULL, 
	created_at DOUBLE NOT NULL, 
	PRIMARY KEY (name)
);
INSERT INTO "models" VALUES('tiny-llama',2048,1.798275174776999712e+09);
CREATE TABLE totals (
	name TEXT NOT NULL, 
	value DOUBLE NOT NULL, 
	PRIMARY KEY (name)
);
INSERT INTO "totals" VALUES('queue_s:0.25',2.0);
INSERT INTO "totals" VALUES('queue_s:sum',0.92307);
INSERT INTO "totals" VALUES('first_token_s:0.25',2.0);
INSERT INTO "totals" VALUES('first_token_s:sum',0.927664);
INSERT INTO "totals" VALUES('total_s:1',4.0);
INSERT INTO "totals" VALUES('total_s:sum',2.948143);
INSERT INTO "totals" VALUES('queue_s:0.5',2.0);
INSERT INTO "totals" VALUES('first_token_s:0.5',2.0);
INSERT INTO "totals" VALUES('completed',4.0);
INSERT INTO "totals" VALUES('prompt_tokens',212.0);
INSERT INTO "totals" VALUES('cached_tokens',64.0);
INSERT INTO "totals" VALUES('completion_tokens',24.0);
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
	lone_job_id TEXT, 
	PRIMARY KEY (id)
);
INSERT INTO "workers" VALUES('worker_06638590fe97ff27fa79f6c8b8','host',5112,'[0]','tiny-llama','7d47aa1c69c407a3da7515cbc3adc50e0071579d','int8','plain',1,2048,2,'["The plain C++ kernels are running, which are several times slower than AVX2 or NEON."]','{"running":2,"waiting":6,"kv_pages_used":6,"kv_pages_total":65536,"generated_tokens":9,"prefilled_tokens":74,"preemptions":0,"steps":5,"tokens_per_s":7.5}',1.798275174775993824e+09,1.79827517887401366232e+09,NULL,NULL);
INSERT INTO "workers" VALUES('worker_0663859105d754127427aa2d93','host',5116,'[1]','tiny-llama','7d47aa1c69c407a3da7515cbc3adc50e0071579d','int8','plain',1,2048,2,'["The plain C++ kernels are running, which are several times slower than AVX2 or NEON."]','{"running":2,"waiting":0,"kv_pages_used":6,"kv_pages_total":65536,"generated_tokens":15,"prefilled_tokens":118,"preemptions":0,"steps":8,"tokens_per_s":14.5}',1.7982751752509860992e+09,1.79827517888399147994e+09,NULL,NULL);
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
COMMIT;
