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
INSERT INTO "batches" VALUES(1,'batch_0663d1c0d1ef235937ef6836cf','in_progress','tiny-llama','7d47aa1c69c407a3da7515cbc3adc50e0071579d','int8','/v1/chat/completions','file-0663d1c0d12243303536362cdf',NULL,NULL,'none',NULL,NULL,'{"seed":0,"choices":["w0","w1","w2","w3","w4","w5","w6","w7","w8","w9","w10","w11","w12","w13","w14","w15","w16","w17","w18","w19","w20","w21","w22","w23","w24","w25","w26","w27","w28","w29","w30","w31","w32","w33","w34","w35","w36","w37","w38","w39"],"model":"tiny-llama","prompt_column":"topic","target":12,"near_duplicates":0.9}',NULL,'{"filename":"topics.csv","sha256":"b6e68637330910e806b2b70179a0d636ea967d936fa9910f4130f56dd2792cfa","format":"csv","columns":["topic","note"],"rows":12,"requests":12,"longest_prompt_bytes":8,"invalid_rows":0,"invalid_lines":[],"has_constraints":true,"has_logprobs":false,"has_tools":false,"label_columns":[],"prefix":"","notices":[]}','{"retries":0,"verdicts":{"accepted":1}}',0,NULL,16,NULL,NULL,0,'keeper_0663d1c0cff2c0f8315fb1cd0d',1.79860239858999180788e+09,1.79860239456400132183e+09,NULL,1.79860239461501693726e+09,NULL,NULL,NULL,NULL,NULL,NULL,1798602394.65698,1.79860239581501030921e+09,2,5,16,5,0,0,126,33,10,NULL,NULL,'9233b5c84e3fd48f','["plain"]','[2]',NULL,0,7.2017192840576171875e-02);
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
INSERT INTO "file_chunks" VALUES('file-0663d1c0d12243303536362cdf',0,X'746F7069632C6E6F74650A546F70696320302C6EC3A920300A546F70696320312C6EC3A920310A546F70696320322C6EC3A920320A546F70696320332C6EC3A920330A546F70696320342C6EC3A920340A546F70696320352C6EC3A920350A546F70696320362C6EC3A920360A546F70696320372C6EC3A920370A546F70696320382C6EC3A920380A546F70696320392C6EC3A920390A546F7069632031302C6EC3A92031300A546F7069632031312C6EC3A92031310A');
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
INSERT INTO "files" VALUES(1,'file-0663d1c0d12243303536362cdf','topics.csv','batch',183,'b6e68637330910e806b2b70179a0d636ea967d936fa9910f4130f56dd2792cfa',1,0,1.79860239453101015093e+09,NULL);
CREATE TABLE idempotency_keys (
	"key" TEXT NOT NULL, 
	request_hash TEXT NOT NULL, 
	object_ids TEXT NOT NULL, 
	created_at DOUBLE NOT NULL, 
	PRIMARY KEY ("key")
);
INSERT INTO "idempotency_keys" VALUES('871248b890e8ef1a3554f7c5833a9b1e003ed8fdb1c1d3714008fe635d13e34c','816396075fc0e82c2007f2717989ad9f4374fcab230bf19ddf88a721e2d4103b','["file-0663d1c0d12243303536362cdf"]',1.79860239453700494769e+09);
INSERT INTO "idempotency_keys" VALUES('3a55e558b066b2e985bb3ec20c4f41c36257a2dab6807d13871281e771954636','c52b23c37ac873fb422f408408e1fd3ba3523af7b25f50f0405d858d27e1b1b0','["batch_0663d1c0d1ef235937ef6836cf"]',1.79860239456798434252e+09);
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
INSERT INTO "jobs" VALUES(1,'job_0663d1c0d2f70ff0b2854e7986','tiny-llama','completed',509198678846778,1,0,0,0,'promptmill.bulk.4ff69fd87a84d75e','0663d1c0d3648b4914456d2c4c','worker_0663d1c0c530ca14f4870f2614','7d47aa1c69c407a3da7515cbc3adc50e0071579d','int8','plain',1.79860239463098955155e+09,1.79860239465798592566e+09,1.79860239472899723057e+09,1.79860239527999019623e+09,'batch_0663d1c0d1ef235937ef6836cf',0,1,'accepted',NULL,'"line-2-1"','{"topic":"Topic 0","note":"n\u00e9 0"}','{"max_tokens":512,"seed":509198678846778,"choices":["w0","w1","w2","w3","w4","w5","w6","w7","w8","w9","w10","w11","w12","w13","w14","w15","w16","w17","w18","w19","w20","w21","w22","w23","w24","w25","w26","w27","w28","w29","w30","w31","w32","w33","w34","w35","w36","w37","w38","w39"],"prompt":"Topic 0","as_user_turn":true}','{"choices":[{"text":"w2","token_ids":[89,20],"finish_reason":"stop","logprobs":null,"closed_early":false,"reasoning":null,"label_logprobs":null,"label_mass":0.0005137909864475898,"tool_calls":null}],"usage":{"prompt_tokens":25,"completion_tokens":2,"reasoning_tokens":0,"cached_tokens":0,"truncated_tokens":0,"draft_tokens_proposed":0,"draft_tokens_accepted":0},"prompt_text":null,"prompt_logprobs":null,"prompt_token_ids":null}','{"queue_s":0.253433,"prefill_s":0.001529,"first_token_s":0.254961,"decode_s":0.310244,"total_s":0.565205,"tokens_per_s":3.223271}',NULL,NULL,NULL,2);
INSERT INTO "jobs" VALUES(2,'job_0663d1c0d2f73e9db7d5b6b685','tiny-llama','completed',520058715446414,1,0,0,0,'promptmill.bulk.4ff69fd87a84d75e','0663d1c0d3648b4914456d2c4c','worker_0663d1c0c530ca14f4870f2614','7d47aa1c69c407a3da7515cbc3adc50e0071579d','int8','plain',1.79860239463098955155e+09,1.79860239465798592566e+09,1.79860239472899723057e+09,1.79860239581601619716e+09,'batch_0663d1c0d1ef235937ef6836cf',1,5,NULL,NULL,'"line-3-1"','{"topic":"Topic 1","note":"n\u00e9 1"}','{"max_tokens":512,"seed":520058715446414,"choices":["w0","w1","w2","w3","w4","w5","w6","w7","w8","w9","w10","w11","w12","w13","w14","w15","w16","w17","w18","w19","w20","w21","w22","w23","w24","w25","w26","w27","w28","w29","w30","w31","w32","w33","w34","w35","w36","w37","w38","w39"],"prompt":"Topic 1","as_user_turn":true}','{"choices":[{"text":"w9","token_ids":[89,27],"finish_reason":"stop","logprobs":null,"closed_early":false,"reasoning":null,"label_logprobs":null,"label_mass":0.0015578414434201879,"tool_calls":null}],"usage":{"prompt_tokens":25,"completion_tokens":2,"reasoning_tokens":0,"cached_tokens":11,"truncated_tokens":0,"draft_tokens_proposed":0,"draft_tokens_accepted":0},"prompt_text":null,"prompt_logprobs":null,"prompt_token_ids":null}','{"queue_s":0.665801,"prefill_s":0.006271,"first_token_s":0.672072,"decode_s":0.202819,"total_s":0.874892,"tokens_per_s":4.930493}',NULL,NULL,NULL,2);
INSERT INTO "jobs" VALUES(3,'job_0663d1c0d2f74824e3abd283e0','tiny-llama','completed',295219962561363,1,0,0,0,'promptmill.bulk.4ff69fd87a84d75e','0663d1c0d3648b4914456d2c4c','worker_0663d1c0c530ca14f4870f2614','7d47aa1c69c407a3da7515cbc3adc50e0071579d','int8','plain',1.79860239463098955155e+09,1.79860239465798592566e+09,1.79860239472899723057e+09,1.79860239581601619716e+09,'batch_0663d1c0d1ef235937ef6836cf',2,4,NULL,NULL,'"line-4-1"','{"topic":"Topic 2","note":"n\u00e9 2"}','{"max_tokens":512,"seed":295219962561363,"choices":["w0","w1","w2","w3","w4","w5","w6","w7","w8","w9","w10","w11","w12","w13","w14","w15","w16","w17","w18","w19","w20","w21","w22","w23","w24","w25","w26","w27","w28","w29","w30","w31","w32","w33","w34","w35","w36","w37","w38","w39"],"prompt":"Topic 2","as_user_turn":true}','{"choices":[{"text":"w5","token_ids":[89,23],"finish_reason":"stop","logprobs":null,"closed_early":false,"reasoning":null,"label_logprobs":null,"label_mass":0.0015738541523955469,"tool_calls":null}],"usage":{"prompt_tokens":25,"completion_tokens":2,"reasoning_tokens":0,"cached_tokens":11,"truncated_tokens":0,"draft_tokens_proposed":0,"draft_tokens_accepted":0},"prompt_text":null,"prompt_logprobs":null,"prompt_token_ids":null}','{"queue_s":0.665802,"prefill_s":0.006514,"first_token_s":0.672316,"decode_s":0.101406,"total_s":0.773722,"tokens_per_s":9.86133}',NULL,NULL,NULL,2);
INSERT INTO "jobs" VALUES(4,'job_0663d1c0d2f75554fd85842aac','tiny-llama','running',253732829590458,1,0,0,0,'promptmill.bulk.4ff69fd87a84d75e','0663d1c0d3648b4914456d2c4c','worker_0663d1c0c530ca14f4870f2614','7d47aa1c69c407a3da7515cbc3adc50e0071579d','int8','plain',1.79860239463098955155e+09,1.79860239465798592566e+09,1.79860239472899723057e+09,NULL,'batch_0663d1c0d1ef235937ef6836cf',3,NULL,NULL,NULL,'"line-5-1"','{"topic":"Topic 3","note":"n\u00e9 3"}','{"max_tokens":512,"seed":253732829590458,"choices":["w0","w1","w2","w3","w4","w5","w6","w7","w8","w9","w10","w11","w12","w13","w14","w15","w16","w17","w18","w19","w20","w21","w22","w23","w24","w25","w26","w27","w28","w29","w30","w31","w32","w33","w34","w35","w36","w37","w38","w39"],"prompt":"Topic 3","as_user_turn":true}',NULL,NULL,NULL,NULL,NULL,2);
INSERT INTO "jobs" VALUES(5,'job_0663d1c0d2f760f87b7b97f305','tiny-llama','running',46773835545221,1,0,0,0,'promptmill.bulk.4ff69fd87a84d75e','0663d1c0d3648b4914456d2c4c','worker_0663d1c0c530ca14f4870f2614','7d47aa1c69c407a3da7515cbc3adc50e0071579d','int8','plain',1.79860239463098955155e+09,1.79860239465798592566e+09,1.79860239472899723057e+09,NULL,'batch_0663d1c0d1ef235937ef6836cf',4,NULL,NULL,NULL,'"line-6-1"','{"topic":"Topic 4","note":"n\u00e9 4"}','{"max_tokens":512,"seed":46773835545221,"choices":["w0","w1","w2","w3","w4","w5","w6","w7","w8","w9","w10","w11","w12","w13","w14","w15","w16","w17","w18","w19","w20","w21","w22","w23","w24","w25","w26","w27","w28","w29","w30","w31","w32","w33","w34","w35","w36","w37","w38","w39"],"prompt":"Topic 4","as_user_turn":true}',NULL,NULL,NULL,NULL,NULL,2);
INSERT INTO "jobs" VALUES(6,'job_0663d1c0d2f768356a42351c11','tiny-llama','running',463113774439169,1,0,0,0,'promptmill.bulk.4ff69fd87a84d75e','0663d1c0d3648b4914456d2c4c','worker_0663d1c0c530ca14f4870f2614','7d47aa1c69c407a3da7515cbc3adc50e0071579d','int8','plain',1.79860239463098955155e+09,1.79860239465798592566e+09,1.79860239472899723057e+09,NULL,'batch_0663d1c0d1ef235937ef6836cf',5,NULL,NULL,NULL,'"line-7-1"','{"topic":"Topic 5","note":"n\u00e9 5"}','{"max_tokens":512,"seed":463113774439169,"choices":["w0","w1","w2","w3","w4","w5","w6","w7","w8","w9","w10","w11","w12","w13","w14","w15","w16","w17","w18","w19","w20","w21","w22","w23","w24","w25","w26","w27","w28","w29","w30","w31","w32","w33","w34","w35","w36","w37","w38","w39"],"prompt":"Topic 5","as_user_turn":true}',NULL,NULL,NULL,NULL,NULL,2);
INSERT INTO "jobs" VALUES(7,'job_0663d1c0d2f77390389097d1ed','tiny-llama','running',503755483189954,1,0,0,0,'promptmill.bulk.4ff69fd87a84d75e','0663d1c0d3648b4914456d2c4c','worker_0663d1c0c530ca14f4870f2614','7d47aa1c69c407a3da7515cbc3adc50e0071579d','int8','plain',1.79860239463098955155e+09,1.79860239465798592566e+09,1.79860239472899723057e+09,NULL,'batch_0663d1c0d1ef235937ef6836cf',6,NULL,NULL,NULL,'"line-8-1"','{"topic":"Topic 6","note":"n\u00e9 6"}','{"max_tokens":512,"seed":503755483189954,"choices":["w0","w1","w2","w3","w4","w5","w6","w7","w8","w9","w10","w11","w12","w13","w14","w15","w16","w17","w18","w19","w20","w21","w22","w23","w24","w25","w26","w27","w28","w29","w30","w31","w32","w33","w34","w35","w36","w37","w38","w39"],"prompt":"Topic 6","as_user_turn":true}',NULL,NULL,NULL,NULL,NULL,2);
INSERT INTO "jobs" VALUES(8,'job_0663d1c0d2f77d7d633e78d54e','tiny-llama','running',847420604380645,1,0,0,0,'promptmill.bulk.4ff69fd87a84d75e','0663d1c0d3648b4914456d2c4c','worker_0663d1c0c530ca14f4870f2614','7d47aa1c69c407a3da7515cbc3adc50e0071579d','int8','plain',1.79860239463098955155e+09,1.79860239465798592566e+09,1.79860239472899723057e+09,NULL,'batch_0663d1c0d1ef235937ef6836cf',7,NULL,NULL,NULL,'"line-9-1"','{"topic":"Topic 7","note":"n\u00e9 7"}','{"max_tokens":512,"seed":847420604380645,"choices":["w0","w1","w2","w3","w4","w5","w6","w7","w8","w9","w10","w11","w12","w13","w14","w15","w16","w17","w18","w19","w20","w21","w22","w23","w24","w25","w26","w27","w28","w29","w30","w31","w32","w33","w34","w35","w36","w37","w38","w39"],"prompt":"Topic 7","as_user_turn":true}',NULL,NULL,NULL,NULL,NULL,2);
INSERT INTO "jobs" VALUES(9,'job_0663d1c0d2f7851a07aa0efd66','tiny-llama','completed',921135084694854,1,0,0,0,'promptmill.bulk.4ff69fd87a84d75e','0663d1c0d36a030880414b0b4f','worker_0663d1c0c5c930db597838ed88','7d47aa1c69c407a3da7515cbc3adc50e0071579d','int8','plain',1.79860239463098955155e+09,1.79860239465899181361e+09,1.79860239477800130849e+09,1.7986023958059980869e+09,'batch_0663d1c0d1ef235937ef6836cf',8,2,NULL,NULL,'"line-10-1"','{"topic":"Topic 8","note":"n\u00e9 8"}','{"max_tokens":512,"seed":921135084694854,"choices":["w0","w1","w2","w3","w4","w5","w6","w7","w8","w9","w10","w11","w12","w13","w14","w15","w16","w17","w18","w19","w20","w21","w22","w23","w24","w25","w26","w27","w28","w29","w30","w31","w32","w33","w34","w35","w36","w37","w38","w39"],"prompt":"Topic 8","as_user_turn":true}','{"choices":[{"text":"w2","token_ids":[89,20],"finish_reason":"stop","logprobs":null,"closed_early":false,"reasoning":null,"label_logprobs":null,"label_mass":0.0004249949904868214,"tool_calls":null}],"usage":{"prompt_tokens":25,"completion_tokens":2,"reasoning_tokens":0,"cached_tokens":0,"truncated_tokens":0,"draft_tokens_proposed":0,"draft_tokens_accepted":0},"prompt_text":null,"prompt_logprobs":null,"prompt_token_ids":null}','{"queue_s":0.276078,"prefill_s":0.001855,"first_token_s":0.277933,"decode_s":0.41964,"total_s":0.697572,"tokens_per_s":2.382995}',NULL,NULL,NULL,2);
INSERT INTO "jobs" VALUES(10,'job_0663d1c0d2f78e907f9e8a7251','tiny-llama','running',48688135970115,1,0,0,0,'promptmill.bulk.4ff69fd87a84d75e','0663d1c0d36a030880414b0b4f','worker_0663d1c0c5c930db597838ed88','7d47aa1c69c407a3da7515cbc3adc50e0071579d','int8','plain',1.79860239463098955155e+09,1.79860239465899181361e+09,1.79860239477800130849e+09,NULL,'batch_0663d1c0d1ef235937ef6836cf',9,NULL,NULL,NULL,'"line-11-1"','{"topic":"Topic 9","note":"n\u00e9 9"}','{"max_tokens":512,"seed":48688135970115,"choices":["w0","w1","w2","w3","w4","w5","w6","w7","w8","w9","w10","w11","w12","w13","w14","w15","w16","w17","w18","w19","w20","w21","w22","w23","w24","w25","w26","w27","w28","w29","w30","w31","w32","w33","w34","w35","w36","w37","w38","w39"],"prompt":"Topic 9","as_user_turn":true}',NULL,NULL,NULL,NULL,NULL,2);
INSERT INTO "jobs" VALUES(11,'job_0663d1c0d2f795e453ec879820','tiny-llama','completed',857045888072319,1,0,0,0,'promptmill.bulk.4ff69fd87a84d75e','0663d1c0d36a030880414b0b4f','worker_0663d1c0c5c930db597838ed88','7d47aa1c69c407a3da7515cbc3adc50e0071579d','int8','plain',1.79860239463098955155e+09,1.79860239465899181361e+09,1.79860239477800130849e+09,1.7986023958059980869e+09,'batch_0663d1c0d1ef235937ef6836cf',10,3,NULL,NULL,'"line-12-1"','{"topic":"Topic 10","note":"n\u00e9 10"}','{"max_tokens":512,"seed":857045888072319,"choices":["w0","w1","w2","w3","w4","w5","w6","w7","w8","w9","w10","w11","w12","w13","w14","w15","w16","w17","w18","w19","w20","w21","w22","w23","w24","w25","w26","w27","w28","w29","w30","w31","w32","w33","w34","w35","w36","w37","w38","w39"],"prompt":"Topic 10","as_user_turn":true}','{"choices":[{"text":"w9","token_ids":[89,27],"finish_reason":"stop","logprobs":null,"closed_early":false,"reasoning":null,"label_logprobs":null,"label_mass":0.0005589934162203401,"tool_calls":null}],"usage":{"prompt_tokens":26,"completion_tokens":2,"reasoning_tokens":0,"cached_tokens":11,"truncated_tokens":0,"draft_tokens_proposed":0,"draft_tokens_accepted":0},"prompt_text":null,"prompt_logprobs":null,"prompt_token_ids":null}','{"queue_s":0.80108,"prefill_s":0.001141,"first_token_s":0.80222,"decode_s":0.305515,"total_s":1.107735,"tokens_per_s":3.273162}',NULL,NULL,NULL,2);
INSERT INTO "jobs" VALUES(12,'job_0663d1c0d2f79db0b6e66202d1','tiny-llama','running',709361457773551,1,0,0,0,'promptmill.bulk.4ff69fd87a84d75e','0663d1c0d36a030880414b0b4f','worker_0663d1c0c5c930db597838ed88','7d47aa1c69c407a3da7515cbc3adc50e0071579d','int8','plain',1.79860239463098955155e+09,1.79860239465899181361e+09,1.79860239477800130849e+09,NULL,'batch_0663d1c0d1ef235937ef6836cf',11,NULL,NULL,NULL,'"line-13-1"','{"topic":"Topic 11","note":"n\u00e9 11"}','{"max_tokens":512,"seed":709361457773551,"choices":["w0","w1","w2","w3","w4","w5","w6","w7","w8","w9","w10","w11","w12","w13","w14","w15","w16","w17","w18","w19","w20","w21","w22","w23","w24","w25","w26","w27","w28","w29","w30","w31","w32","w33","w34","w35","w36","w37","w38","w39"],"prompt":"Topic 11","as_user_turn":true}',NULL,NULL,NULL,NULL,NULL,2);
INSERT INTO "jobs" VALUES(13,'job_0663d1c0d2f7a44e6b493c36fc','tiny-llama','running',13359015461176,1,0,0,0,'promptmill.bulk.4ff69fd87a84d75e','0663d1c0d36a030880414b0b4f','worker_0663d1c0c5c930db597838ed88','7d47aa1c69c407a3da7515cbc3adc50e0071579d','int8','plain',1.79860239463098955155e+09,1.79860239465899181361e+09,1.79860239477800130849e+09,NULL,'batch_0663d1c0d1ef235937ef6836cf',12,NULL,NULL,NULL,'"line-2-2"','{"topic":"Topic 0","note":"n\u00e9 0"}','{"max_tokens":512,"seed":13359015461176,"choices":["w0","w1","w2","w3","w4","w5","w6","w7","w8","w9","w10","w11","w12","w13","w14","w15","w16","w17","w18","w19","w20","w21","w22","w23","w24","w25","w26","w27","w28","w29","w30","w31","w32","w33","w34","w35","w36","w37","w38","w39"],"prompt":"Topic 0","as_user_turn":true}',NULL,NULL,NULL,NULL,NULL,2);
INSERT INTO "jobs" VALUES(14,'job_0663d1c0d2f7ad555439a34198','tiny-llama','running',468100195175723,1,0,0,0,'promptmill.bulk.4ff69fd87a84d75e','0663d1c0d36a030880414b0b4f','worker_0663d1c0c5c930db597838ed88','7d47aa1c69c407a3da7515cbc3adc50e0071579d','int8','plain',1.79860239463098955155e+09,1.79860239465899181361e+09,1.79860239477800130849e+09,NULL,'batch_0663d1c0d1ef235937ef6836cf',13,NULL,NULL,NULL,'"line-3-2"','{"topic":"Topic 1","note":"n\u00e9 1"}','{"max_tokens":512,"seed":468100195175723,"choices":["w0","w1","w2","w3","w4","w5","w6","w7","w8","w9","w10","w11","w12","w13","w14","w15","w16","w17","w18","w19","w20","w21","w22","w23","w24","w25","w26","w27","w28","w29","w30","w31","w32","w33","w34","w35","w36","w37","w38","w39"],"prompt":"Topic 1","as_user_turn":true}',NULL,NULL,NULL,NULL,NULL,2);
INSERT INTO "jobs" VALUES(15,'job_0663d1c0d2f7b48da7074668cf','tiny-llama','running',968093688913370,1,0,0,0,'promptmill.bulk.4ff69fd87a84d75e','0663d1c0d36a030880414b0b4f','worker_0663d1c0c5c930db597838ed88','7d47aa1c69c407a3da7515cbc3adc50e0071579d','int8','plain',1.79860239463098955155e+09,1.79860239465899181361e+09,1.79860239477800130849e+09,NULL,'batch_0663d1c0d1ef235937ef6836cf',14,NULL,NULL,NULL,'"line-4-2"','{"topic":"Topic 2","note":"n\u00e9 2"}','{"max_tokens":512,"seed":968093688913370,"choices":["w0","w1","w2","w3","w4","w5","w6","w7","w8","w9","w10","w11","w12","w13","w14","w15","w16","w17","w18","w19","w20","w21","w22","w23","w24","w25","w26","w27","w28","w29","w30","w31","w32","w33","w34","w35","w36","w37","w38","w39"],"prompt":"Topic 2","as_user_turn":true}',NULL,NULL,NULL,NULL,NULL,2);
INSERT INTO "jobs" VALUES(16,'job_0663d1c0d2f7bb3be8119fd7de','tiny-llama','running',923371369579480,1,0,0,0,'promptmill.bulk.4ff69fd87a84d75e','0663d1c0d36a030880414b0b4f','worker_0663d1c0c5c930db597838ed88','7d47aa1c69c407a3da7515cbc3adc50e0071579d','int8','plain',1.79860239463098955155e+09,1.79860239465899181361e+09,1.79860239477800130849e+09,NULL,'batch_0663d1c0d1ef235937ef6836cf',15,NULL,NULL,NULL,'"line-5-2"','{"topic":"Topic 3","note":"n\u00e9 3"}','{"max_tokens":512,"seed":923371369579480,"choices":["w0","w1","w2","w3","w4","w5","w6","w7","w8","w9","w10","w11","w12","w13","w14","w15","w16","w17","w18","w19","w20","w21","w22","w23","w24","w25","w26","w27","w28","w29","w30","w31","w32","w33","w34","w35","w36","w37","w38","w39"],"prompt":"Topic 3","as_user_turn":true}',NULL,NULL,NULL,NULL,NULL,2);
CREATE TABLE models (
	name TEXT NOT NULL, 
	context_tokens INTEGER NOT NULL, 
	created_at DOUBLE NOT NULL, 
	PRIMARY KEY (name)
);
INSERT INTO "models" VALUES('tiny-llama',2048,1.79860239397201085095e+09);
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
INSERT INTO "totals" VALUES('queue_s:0.5',2.0);
INSERT INTO "totals" VALUES('queue_s:sum',2.662194);
INSERT INTO "totals" VALUES('first_token_s:0.5',2.0);
INSERT INTO "totals" VALUES('first_token_s:sum',2.67950200000000027245e+00);
INSERT INTO "totals" VALUES('total_s:1',4.0);
INSERT INTO "totals" VALUES('total_s:sum',4.019126);
INSERT INTO "totals" VALUES('completed',5.0);
INSERT INTO "totals" VALUES('prompt_tokens',126.0);
INSERT INTO "totals" VALUES('completion_tokens',10.0);
INSERT INTO "totals" VALUES('queue_s:1',3.0);
INSERT INTO "totals" VALUES('first_token_s:1',3.0);
INSERT INTO "totals" VALUES('total_s:2.5',1.0);
INSERT INTO "totals" VALUES('cached_tokens',33.0);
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
INSERT INTO "workers" VALUES('worker_0663d1c0c530ca14f4870f2614','host',8813,'[0]','tiny-llama','7d47aa1c69c407a3da7515cbc3adc50e0071579d','int8','plain',1,2048,2,'["The plain C++ kernels are running, which are several times slower than AVX2 or NEON."]','{"running":0,"waiting":5,"kv_pages_used":0,"kv_pages_total":58254,"generated_tokens":0,"prefilled_tokens":95,"preemptions":0,"steps":10,"tokens_per_s":0.0}',1.79860239396999931332e+09,1.7986023983140044212e+09,NULL,NULL,2,'9233b5c84e3fd48f',0,0,NULL);
INSERT INTO "workers" VALUES('worker_0663d1c0c5c930db597838ed88','host',8817,'[1]','tiny-llama','7d47aa1c69c407a3da7515cbc3adc50e0071579d','int8','plain',1,2048,2,'["The plain C++ kernels are running, which are several times slower than AVX2 or NEON."]','{"running":0,"waiting":7,"kv_pages_used":0,"kv_pages_total":58254,"generated_tokens":0,"prefilled_tokens":33,"preemptions":0,"steps":5,"tokens_per_s":0.0}',1.79860239399301266669e+09,1.79860239828801393505e+09,NULL,NULL,2,'9233b5c84e3fd48f',0,0,NULL);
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
