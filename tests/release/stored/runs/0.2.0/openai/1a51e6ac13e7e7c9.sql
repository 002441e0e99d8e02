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
INSERT INTO "batches" VALUES(1,'batch_0663d1c14ac8c18a6b65d60e69','in_progress','tiny-llama','7d47aa1c69c407a3da7515cbc3adc50e0071579d','int8','/v1/chat/completions','file-0663d1c14a444653c77fd6752a',NULL,NULL,'none',NULL,'{"max_tokens":6,"ignore_eos":true}',NULL,NULL,NULL,NULL,7,NULL,12,NULL,NULL,0,'keeper_0663d1c14892e8f3be214b530f',1.79860240650099301338e+09,1.79860240248200297348e+09,NULL,1.79860240251298236844e+09,NULL,NULL,NULL,NULL,NULL,NULL,1.79860240255498600005e+09,1.79860240373200631143e+09,2,4,12,4,0,0,92,9,24,NULL,NULL,'9233b5c84e3fd48f','["plain"]','[2]',NULL,0,4.401493072509765625e-02);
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
INSERT INTO "file_chunks" VALUES('file-0663d1c14a444653c77fd6752a',0,X'7B22637573746F6D5F6964223A2022726F772D30222C20226D6574686F64223A2022504F5354222C202275726C223A20222F76312F636861742F636F6D706C6574696F6E73222C2022626F6479223A207B226D65737361676573223A205B7B22726F6C65223A202275736572222C2022636F6E74656E74223A2022526F772030227D5D7D7D0A7B22637573746F6D5F6964223A2022726F772D31222C20226D6574686F64223A2022504F5354222C202275726C223A20222F76312F636861742F636F6D706C6574696F6E73222C2022626F6479223A207B226D65737361676573223A205B7B22726F6C65223A202275736572222C2022636F6E74656E74223A2022526F772031227D5D7D7D0A7B22637573746F6D5F6964223A2022726F772D32222C20226D6574686F64223A2022504F5354222C202275726C223A20222F76312F636861742F636F6D706C6574696F6E73222C2022626F6479223A207B226D65737361676573223A205B7B22726F6C65223A202275736572222C2022636F6E74656E74223A2022526F772032227D5D7D7D0A7B22637573746F6D5F6964223A2022726F772D33222C20226D6574686F64223A2022504F5354222C202275726C223A20222F76312F636861742F636F6D706C6574696F6E73222C2022626F6479223A207B226D65737361676573223A205B7B22726F6C65223A202275736572222C2022636F6E74656E74223A2022526F772033227D5D7D7D0A7B22637573746F6D5F6964223A2022726F772D34222C20226D6574686F64223A2022504F5354222C202275726C223A20222F76312F636861742F636F6D706C6574696F6E73222C2022626F6479223A207B226D65737361676573223A205B7B22726F6C65223A202275736572222C2022636F6E74656E74223A2022526F772034227D5D7D7D0A7B22637573746F6D5F6964223A2022726F772D35222C20226D6574686F64223A2022504F5354222C202275726C223A20222F76312F636861742F636F6D706C6574696F6E73222C2022626F6479223A207B226D65737361676573223A205B7B22726F6C65223A202275736572222C2022636F6E74656E74223A2022526F772035227D5D7D7D0A7B22637573746F6D5F6964223A2022726F772D36222C20226D6574686F64223A2022504F5354222C202275726C223A20222F76312F636861742F636F6D706C6574696F6E73222C2022626F6479223A207B226D65737361676573223A205B7B22726F6C65223A202275736572222C2022636F6E74656E74223A2022526F772036227D5D7D7D0A7B22637573746F6D5F6964223A2022726F772D37222C20226D6574686F64223A2022504F5354222C202275726C223A20222F76312F636861742F636F6D706C6574696F6E73222C2022626F6479223A207B226D65737361676573223A205B7B22726F6C65223A202275736572222C2022636F6E74656E74223A2022526F772037227D5D7D7D0A7B22637573746F6D5F6964223A2022726F772D38222C20226D6574686F64223A2022504F5354222C202275726C223A20222F76312F636861742F636F6D706C6574696F6E73222C2022626F6479223A207B226D65737361676573223A205B7B22726F6C65223A202275736572222C2022636F6E74656E74223A2022526F772038227D5D7D7D0A7B22637573746F6D5F6964223A2022726F772D39222C20226D6574686F64223A2022504F5354222C202275726C223A20222F76312F636861742F636F6D706C6574696F6E73222C2022626F6479223A207B226D65737361676573223A205B7B22726F6C65223A202275736572222C2022636F6E74656E74223A2022526F772039227D5D7D7D0A7B22637573746F6D5F6964223A2022726F772D3130222C20226D6574686F64223A2022504F5354222C202275726C223A20222F76312F636861742F636F6D706C6574696F6E73222C2022626F6479223A207B226D65737361676573223A205B7B22726F6C65223A202275736572222C2022636F6E74656E74223A2022526F77203130227D5D7D7D0A7B22637573746F6D5F6964223A2022726F772D3131222C20226D6574686F64223A2022504F5354222C202275726C223A20222F76312F636861742F636F6D706C6574696F6E73222C2022626F6479223A207B226D65737361676573223A205B7B22726F6C65223A202275736572222C2022636F6E74656E74223A2022526F77203131227D5D7D7D0A');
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
INSERT INTO "files" VALUES(1,'file-0663d1c14a444653c77fd6752a','batch.jsonl','batch',1612,'70f936ef1ccac121fc2ec8ece1ff3549302e606ebb232c714e7956d249105fe1',1,0,1.79860240245798373229e+09,NULL);
CREATE TABLE idempotency_keys (
	"key" TEXT NOT NULL, 
	request_hash TEXT NOT NULL, 
	object_ids TEXT NOT NULL, 
	created_at DOUBLE NOT NULL, 
	PRIMARY KEY ("key")
);
INSERT INTO "idempotency_keys" VALUES('62bf82ae6122336cc55648579bcd81e82f4eca459e7cdc71418be251f2979fd5','df1f4156501bf9689a529d82e53ca483bf197005d095de76c43607e67c763848','["file-0663d1c14a444653c77fd6752a"]',1.79860240246200704574e+09);
INSERT INTO "idempotency_keys" VALUES('ce21957be8fcc56db528a447445dd2b3b17c2cd1ce26a529b3067443b5f62679','899411a2e9c37655bc081a4bba37de7539aee6110b60b8843c8a68ceb7f1f997','["batch_0663d1c14ac8c18a6b65d60e69"]',1.79860240248699188234e+09);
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
INSERT INTO "jobs" VALUES(1,'job_0663d1c14b7c798f32303548e2','tiny-llama','completed',7798501193847942,1,0,0,0,'promptmill.bulk.4ff69fd87a84d75e','0663d1c14be8ea8e6141b1bc0d','worker_0663d1c13b76a4adf396441af9','7d47aa1c69c407a3da7515cbc3adc50e0071579d','int8','plain',1.79860240252899527546e+09,1.79860240256098055837e+09,1.79860240259900093081e+09,1.79860240365998888013e+09,'batch_0663d1c14ac8c18a6b65d60e69',0,1,NULL,NULL,'"row-0"',NULL,'{"max_tokens":6,"seed":7798501193847942,"ignore_eos":true,"messages":[{"role":"user","content":"Row 0"}]}','{"choices":[{"text":"\u0013\ufffdhe\ufffdj\":","token_ids":[210,230,260,116,76,265],"finish_reason":"length","logprobs":null,"closed_early":false,"reasoning":null,"label_logprobs":null,"label_mass":null,"tool_calls":null}],"usage":{"prompt_tokens":23,"completion_tokens":6,"reasoning_tokens":0,"cached_tokens":0,"truncated_tokens":0,"draft_tokens_proposed":0,"draft_tokens_accepted":0},"prompt_text":null,"prompt_logprobs":null,"prompt_token_ids":null}','{"queue_s":0.199526,"prefill_s":0.001094,"first_token_s":0.20062,"decode_s":0.511295,"total_s":0.711915,"tokens_per_s":9.77909}',NULL,NULL,NULL,2);
INSERT INTO "jobs" VALUES(2,'job_0663d1c14b7ca86ce96bb5fb1f','tiny-llama','completed',2711723243675278,1,0,0,0,'promptmill.bulk.4ff69fd87a84d75e','0663d1c14be8ea8e6141b1bc0d','worker_0663d1c13b76a4adf396441af9','7d47aa1c69c407a3da7515cbc3adc50e0071579d','int8','plain',1.79860240253000116346e+09,1.79860240256098055837e+09,1.79860240259900093081e+09,1.79860240365998888013e+09,'batch_0663d1c14ac8c18a6b65d60e69',1,2,NULL,NULL,'"row-1"',NULL,'{"max_tokens":6,"seed":2711723243675278,"ignore_eos":true,"messages":[{"role":"user","content":"Row 1"}]}','{"choices":[{"text":"\ufffd\ufffdl&]\ufffd","token_ids":[257,110,78,8,63,108],"finish_reason":"length","logprobs":null,"closed_early":false,"reasoning":null,"label_logprobs":null,"label_mass":null,"tool_calls":null}],"usage":{"prompt_tokens":23,"completion_tokens":6,"reasoning_tokens":0,"cached_tokens":9,"truncated_tokens":0,"draft_tokens_proposed":0,"draft_tokens_accepted":0},"prompt_text":null,"prompt_logprobs":null,"prompt_token_ids":null}','{"queue_s":0.301333,"prefill_s":0.00085,"first_token_s":0.302183,"decode_s":0.510257,"total_s":0.81244,"tokens_per_s":9.798983}',NULL,NULL,NULL,2);
INSERT INTO "jobs" VALUES(3,'job_0663d1c14b7cb3227865667e77','tiny-llama','running',589399355074309,1,0,0,0,'promptmill.bulk.4ff69fd87a84d75e','0663d1c14be8ea8e6141b1bc0d','worker_0663d1c13b76a4adf396441af9','7d47aa1c69c407a3da7515cbc3adc50e0071579d','int8','plain',1.79860240253000116346e+09,1.79860240256098055837e+09,1.79860240259900093081e+09,NULL,'batch_0663d1c14ac8c18a6b65d60e69',2,NULL,NULL,NULL,'"row-2"',NULL,'{"max_tokens":6,"seed":589399355074309,"ignore_eos":true,"messages":[{"role":"user","content":"Row 2"}]}',NULL,NULL,NULL,NULL,NULL,2);
INSERT INTO "jobs" VALUES(4,'job_0663d1c14b7cbea88a96c3b939','tiny-llama','running',6004281893935955,1,0,0,0,'promptmill.bulk.4ff69fd87a84d75e','0663d1c14be8ea8e6141b1bc0d','worker_0663d1c13b76a4adf396441af9','7d47aa1c69c407a3da7515cbc3adc50e0071579d','int8','plain',1.79860240253000116346e+09,1.79860240256098055837e+09,1.79860240259900093081e+09,NULL,'batch_0663d1c14ac8c18a6b65d60e69',3,NULL,NULL,NULL,'"row-3"',NULL,'{"max_tokens":6,"seed":6004281893935955,"ignore_eos":true,"messages":[{"role":"user","content":"Row 3"}]}',NULL,NULL,NULL,NULL,NULL,2);
INSERT INTO "jobs" VALUES(5,'job_0663d1c14b7cc8b387f9cb5c02','tiny-llama','running',2500285960575312,1,0,0,0,'promptmill.bulk.4ff69fd87a84d75e','0663d1c14be8ea8e6141b1bc0d','worker_0663d1c13b76a4adf396441af9','7d47aa1c69c407a3da7515cbc3adc50e0071579d','int8','plain',1.79860240253000116346e+09,1.79860240256098055837e+09,1.79860240259900093081e+09,NULL,'batch_0663d1c14ac8c18a6b65d60e69',4,NULL,NULL,NULL,'"row-4"',NULL,'{"max_tokens":6,"seed":2500285960575312,"ignore_eos":true,"messages":[{"role":"user","content":"Row 4"}]}',NULL,NULL,NULL,NULL,NULL,2);
INSERT INTO "jobs" VALUES(6,'job_0663d1c14b7ccf18476fe823e5','tiny-llama','running',1285405222070552,1,0,0,0,'promptmill.bulk.4ff69fd87a84d75e','0663d1c14be8ea8e6141b1bc0d','worker_0663d1c13b76a4adf396441af9','7d47aa1c69c407a3da7515cbc3adc50e0071579d','int8','plain',1.79860240253000116346e+09,1.79860240256098055837e+09,1.79860240259900093081e+09,NULL,'batch_0663d1c14ac8c18a6b65d60e69',5,NULL,NULL,NULL,'"row-5"',NULL,'{"max_tokens":6,"seed":1285405222070552,"ignore_eos":true,"messages":[{"role":"user","content":"Row 5"}]}',NULL,NULL,NULL,NULL,NULL,2);
INSERT INTO "jobs" VALUES(7,'job_0663d1c14b7cd6fbd1f64ade5d','tiny-llama','running',3106654679680147,1,0,0,0,'promptmill.bulk.4ff69fd87a84d75e','0663d1c14be8ea8e6141b1bc0d','worker_0663d1c13b76a4adf396441af9','7d47aa1c69c407a3da7515cbc3adc50e0071579d','int8','plain',1.79860240253000116346e+09,1.79860240256098055837e+09,1.79860240259900093081e+09,NULL,'batch_0663d1c14ac8c18a6b65d60e69',6,NULL,NULL,NULL,'"row-6"',NULL,'{"max_tokens":6,"seed":3106654679680147,"ignore_eos":true,"messages":[{"role":"user","content":"Row 6"}]}',NULL,NULL,NULL,NULL,NULL,2);
INSERT INTO "jobs" VALUES(8,'job_0663d1c14b7ce0306e7ae5fb95','tiny-llama','running',7774401610805931,1,0,0,0,'promptmill.bulk.4ff69fd87a84d75e','0663d1c14be8ea8e6141b1bc0d','worker_0663d1c13b76a4adf396441af9','7d47aa1c69c407a3da7515cbc3adc50e0071579d','int8','plain',1.79860240253000116346e+09,1.79860240256098055837e+09,1.79860240259900093081e+09,NULL,'batch_0663d1c14ac8c18a6b65d60e69',7,NULL,NULL,NULL,'"row-7"',NULL,'{"max_tokens":6,"seed":7774401610805931,"ignore_eos":true,"messages":[{"role":"user","content":"Row 7"}]}',NULL,NULL,NULL,NULL,NULL,2);
INSERT INTO "jobs" VALUES(9,'job_0663d1c14b7ce8fbb8d527f31f','tiny-llama','completed',6660820865209571,1,0,0,0,'promptmill.bulk.4ff69fd87a84d75e','0663d1c14bff8143b508511148','worker_0663d1c1429661e3b355c6cc03','7d47aa1c69c407a3da7515cbc3adc50e0071579d','int8','plain',1.79860240253000116346e+09,1.79860240256198644637e+09,1.798602402699985981e+09,1.79860240373301219938e+09,'batch_0663d1c14ac8c18a6b65d60e69',8,3,NULL,NULL,'"row-8"',NULL,'{"max_tokens":6,"seed":6660820865209571,"ignore_eos":true,"messages":[{"role":"user","content":"Row 8"}]}','{"choices":[{"text":"\ufffd/\ufffd\ufffd\ufffd!","token_ids":[156,17,189,139,189,3],"finish_reason":"length","logprobs":null,"closed_early":false,"reasoning":null,"label_logprobs":null,"label_mass":null,"tool_calls":null}],"usage":{"prompt_tokens":23,"completion_tokens":6,"reasoning_tokens":0,"cached_tokens":0,"truncated_tokens":0,"draft_tokens_proposed":0,"draft_tokens_accepted":0},"prompt_text":null,"prompt_logprobs":null,"prompt_token_ids":null}','{"queue_s":0.279082,"prefill_s":0.001135,"first_token_s":0.280218,"decode_s":0.504991,"total_s":0.785209,"tokens_per_s":9.901157}',NULL,NULL,NULL,2);
INSERT INTO "jobs" VALUES(10,'job_0663d1c14b7cefc9022aba2f80','tiny-llama','completed',3813333808082467,1,0,0,0,'promptmill.bulk.4ff69fd87a84d75e','0663d1c14bff8143b508511148','worker_0663d1c1429661e3b355c6cc03','7d47aa1c69c407a3da7515cbc3adc50e0071579d','int8','plain',1.79860240253000116346e+09,1.79860240256198644637e+09,1.798602402699985981e+09,1.79860240373301219938e+09,'batch_0663d1c14ac8c18a6b65d60e69',9,4,NULL,NULL,'"row-9"',NULL,'{"max_tokens":6,"seed":3813333808082467,"ignore_eos":true,"messages":[{"role":"user","content":"Row 9"}]}','{"choices":[{"text":"\ufffd\ufffd\ufffd u\ufffd","token_ids":[139,148,151,223,87,256],"finish_reason":"length","logprobs":null,"closed_early":false,"reasoning":null,"label_logprobs":null,"label_mass":null,"tool_calls":null}],"usage":{"prompt_tokens":23,"completion_tokens":6,"reasoning_tokens":0,"cached_tokens":0,"truncated_tokens":0,"draft_tokens_proposed":0,"draft_tokens_accepted":0},"prompt_text":null,"prompt_logprobs":null,"prompt_token_ids":null}','{"queue_s":0.279086,"prefill_s":0.001333,"first_token_s":0.280419,"decode_s":0.50488,"total_s":0.785299,"tokens_per_s":9.903337}',NULL,NULL,NULL,2);
INSERT INTO "jobs" VALUES(11,'job_0663d1c14b7cf645e12083357b','tiny-llama','running',2365281346424163,1,0,0,0,'promptmill.bulk.4ff69fd87a84d75e','0663d1c14bff8143b508511148','worker_0663d1c1429661e3b355c6cc03','7d47aa1c69c407a3da7515cbc3adc50e0071579d','int8','plain',1.79860240253000116346e+09,1.79860240256198644637e+09,1.798602402699985981e+09,NULL,'batch_0663d1c14ac8c18a6b65d60e69',10,NULL,NULL,NULL,'"row-10"',NULL,'{"max_tokens":6,"seed":2365281346424163,"ignore_eos":true,"messages":[{"role":"user","content":"Row 10"}]}',NULL,NULL,NULL,NULL,NULL,2);
INSERT INTO "jobs" VALUES(12,'job_0663d1c14b7cfd7dabab603beb','tiny-llama','running',2292448019633525,1,0,0,0,'promptmill.bulk.4ff69fd87a84d75e','0663d1c14bff8143b508511148','worker_0663d1c1429661e3b355c6cc03','7d47aa1c69c407a3da7515cbc3adc50e0071579d','int8','plain',1.79860240253000116346e+09,1.79860240256198644637e+09,1.798602402699985981e+09,NULL,'batch_0663d1c14ac8c18a6b65d60e69',11,NULL,NULL,NULL,'"row-11"',NULL,'{"max_tokens":6,"seed":2292448019633525,"ignore_eos":true,"messages":[{"role":"user","content":"Row 11"}]}',NULL,NULL,NULL,NULL,NULL,2);
CREATE TABLE models (
	name TEXT NOT NULL, 
	context_tokens INTEGER NOT NULL, 
	created_at DOUBLE NOT NULL, 
	PRIMARY KEY (name)
);
INSERT INTO "models" VALUES('tiny-llama',2048,1.79860240160298943522e+09);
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
INSERT INTO "totals" VALUES('queue_s:0.25',1.0);
INSERT INTO "totals" VALUES('queue_s:sum',1.059027);
INSERT INTO "totals" VALUES('first_token_s:0.25',1.0);
INSERT INTO "totals" VALUES('first_token_s:sum',1.06344);
INSERT INTO "totals" VALUES('total_s:1',4.0);
INSERT INTO "totals" VALUES('total_s:sum',3.094863);
INSERT INTO "totals" VALUES('queue_s:0.5',3.0);
INSERT INTO "totals" VALUES('first_token_s:0.5',3.0);
INSERT INTO "totals" VALUES('completed',4.0);
INSERT INTO "totals" VALUES('prompt_tokens',92.0);
INSERT INTO "totals" VALUES('cached_tokens',9.0);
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
	lone_job_id TEXT, arithmetic_revision INTEGER DEFAULT '1' NOT NULL, tokenizer TEXT DEFAULT 'unknown' NOT NULL, can_think BOOLEAN DEFAULT '0' NOT NULL, thinks_by_default BOOLEAN DEFAULT '0' NOT NULL, trouble TEXT, 
	PRIMARY KEY (id)
);
INSERT INTO "workers" VALUES('worker_0663d1c13b76a4adf396441af9','host',8899,'[1]','tiny-llama','7d47aa1c69c407a3da7515cbc3adc50e0071579d','int8','plain',1,2048,2,'["The plain C++ kernels are running, which are several times slower than AVX2 or NEON."]','{"running":2,"waiting":4,"kv_pages_used":5,"kv_pages_total":58254,"generated_tokens":17,"prefilled_tokens":65,"preemptions":0,"steps":9,"tokens_per_s":8.2}',1.79860240160198354723e+09,1.79860240614099884033e+09,NULL,NULL,2,'9233b5c84e3fd48f',0,0,NULL);
INSERT INTO "workers" VALUES('worker_0663d1c1429661e3b355c6cc03','host',8895,'[0]','tiny-llama','7d47aa1c69c407a3da7515cbc3adc50e0071579d','int8','plain',1,2048,2,'["The plain C++ kernels are running, which are several times slower than AVX2 or NEON."]','{"running":2,"waiting":2,"kv_pages_used":4,"kv_pages_total":58254,"generated_tokens":10,"prefilled_tokens":46,"preemptions":0,"steps":5,"tokens_per_s":8.0}',1.79860240210598421092e+09,1.79860240622001671785e+09,NULL,NULL,2,'9233b5c84e3fd48f',0,0,NULL);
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
